"""Every workload by name, in the order of the tables."""

from functools import partial

from ..bench import Workload
from . import commands, flows, growth, idle, latency, network, rates, remote, schedules, ways_to_run, wide

WORKLOADS = {
    "run-sqlite": Workload("speed", rates.run_on_sqlite),
    "call-sqlite": Workload("speed", latency.call_on_sqlite),
    "enqueue-one": Workload("speed", partial(rates.submit, "enqueue", 1, 1.5)),
    "enqueue-many": Workload("speed", partial(rates.submit, "enqueue", 16, None)),
    "submit-one": Workload("speed", partial(rates.submit, "submit", 1, None)),
    "submit-many": Workload("speed", partial(rates.submit, "submit", 16, 2)),
    "submit-bulk": Workload("speed", rates.submit_in_bulk),
    "submit-http": Workload("speed", remote.submit_over_http),
    "call-remote": Workload("speed", remote.call_over_tls),
    "commands": Workload("speed", commands.run_true),
    "schedules-together": Workload("speed", schedules.together),
    "schedules-spread": Workload("speed", schedules.spread),
    "status": Workload("speed", latency.status),
    "start": Workload("speed", latency.start),
    "idle": Workload("speed", idle.idle),
    "reload": Workload("speed", latency.reload),
    "worked": Workload("speed", latency.worked),
    "run-postgres": Workload("speed", rates.run_on_postgres),
    "call-postgres": Workload("speed", latency.call_on_postgres),
    "async-sqlite": Workload("speed", partial(ways_to_run.coroutines, False)),
    "async-postgres": Workload("speed", partial(ways_to_run.coroutines, True)),
    "flows-sqlite": Workload("speed", partial(flows.many, False)),
    "flows-postgres": Workload("speed", partial(flows.many, True)),
    "flows-step": Workload("speed", flows.in_a_row),
    "isolated": Workload("speed", ways_to_run.isolated),
    "processes": Workload("scaling", rates.processes),
    "cluster": Workload("scaling", rates.cluster),
    "network": Workload("scaling", network.nodes),
    "growth-queued": Workload("growth", partial(growth.queued, False)),
    "growth-delayed": Workload("growth", growth.delayed),
    "growth-blocked": Workload("growth", growth.blocked),
    "growth-flows": Workload("growth", flows.waiting),
    "growth-postgres": Workload("growth", partial(growth.queued, True)),
    **{f"wide-{name}": Workload("wide", rows) for name, rows in wide.ROWS.items()},
    "wide-plugins": Workload("wide", wide.plugins),
}
