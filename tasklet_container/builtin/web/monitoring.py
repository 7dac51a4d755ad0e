"""`/healthz` and `/metrics`."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, get_args

from msgspec import json
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from tasklet_container import ContainerError

from ...model.problems import ProblemKind
from ...model.reporting import counted
from .site import site_of

ANSWERS_WITHIN = 5
_WORK = ("profile", "tasklet", "queue")
#: Always present, so that `increase()` sees a tasklet's first failure.
_USUAL_OUTCOMES = {"succeeded": 0, "failed": 0, "hung": 0, "crashed": 0}


async def health(request: Request) -> Response:
    with suppress(ContainerError, TimeoutError):
        answer = json.decode(await asyncio.wait_for(site_of(request).relay.ask("ping", {}), ANSWERS_WITHIN))
        if answer["healthy"] and (count := answer["problems"]):
            # A restart mends no failing job, so only a monitor that asks for it gets an error.
            code = 503 if "strict" in request.query_params else 200
            return PlainTextResponse(f"degraded: {counted(count, 'problem')}\n", code)
        if answer["healthy"]:
            return PlainTextResponse("ok\n")
    return PlainTextResponse("unavailable\n", 503)


async def metrics(request: Request) -> Response:
    read = site_of(request).read
    figures = _Figures(*await asyncio.gather(read("metrics"), read("status"), read("queues")))
    return Response(await read.run(lambda: generate_latest(figures)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def __init__(self, store: dict[str, Any], status: dict[str, Any], queues: list[dict[str, Any]]) -> None:
        self._store, self._profiles, self._queues = store, status["profiles"], queues
        self._problems = status["problems"]

    def collect(self) -> Iterator[Metric]:
        yield from self._runs()
        yield from self._jobs()
        yield from self._node()
        yield self._open_problems()
        yield GaugeMetricFamily("tasklets_store_bytes", "The size of the store.", self._store["store_size"])

    def _open_problems(self) -> Metric:
        """Every kind is always present, so that a rule can tell none from no data."""
        gauge = GaugeMetricFamily("tasklets_problems", "Open problems.", labels=["kind"])
        counts = Counter(problem["kind"] for problem in self._problems)
        for kind in get_args(ProblemKind):
            gauge.add_metric([kind], counts[kind])
        return gauge

    def _runs(self) -> Iterator[Metric]:
        runs = CounterMetricFamily("tasklets_runs", "Runs that have ended.", labels=(*_WORK, "outcome"))
        durations = HistogramMetricFamily(
            "tasklets_run_duration_seconds", "How long runs took.", labels=_WORK
        )
        latest = {
            "last_success": GaugeMetricFamily(
                "tasklets_last_success_timestamp_seconds", "When a run last succeeded.", labels=_WORK
            ),
            "lateness": GaugeMetricFamily(
                "tasklets_schedule_lateness_seconds",
                "From slot to start, for the last scheduled run.",
                labels=_WORK,
            ),
        }
        bounds = [*(str(float(bound)) for bound in self._store["buckets"]), "+Inf"]
        for each in self._store["tasklets"]:
            labels = [each[name] or "" for name in _WORK]
            for outcome, n in (_USUAL_OUTCOMES | each["outcomes"]).items():
                runs.add_metric([*labels, outcome], n)
            durations.add_metric(
                labels, [*zip(bounds, accumulate(each["buckets"]), strict=True)], each["seconds"]
            )
            for name, gauge in latest.items():
                if each[name] is not None:
                    gauge.add_metric(labels, each[name])
        yield from (runs, durations, *latest.values())

    def _jobs(self) -> Iterator[Metric]:
        for state in ("queued", "running"):
            counts: Counter[tuple[str, ...]] = Counter()
            for lane in self._store["lanes"]:
                counts[tuple(lane[name] for name in _WORK)] += lane[state]
            gauge = GaugeMetricFamily(f"tasklets_jobs_{state}", f"Jobs that are {state}.", labels=_WORK)
            for labels, n in counts.items():
                gauge.add_metric(labels, n)
            yield gauge
        depth = GaugeMetricFamily("tasklets_queue_depth", "Jobs waiting in a named queue.", labels=["queue"])
        for queue in self._queues:
            depth.add_metric([queue["name"]], queue["queued"])
        yield depth

    def _node(self) -> Iterator[Metric]:
        size = GaugeMetricFamily("tasklets_pool_threads", "A pool's size.", labels=["profile", "pool"])
        busy = GaugeMetricFamily("tasklets_pool_busy_threads", "Threads in use.", labels=["profile", "pool"])
        failed = GaugeMetricFamily(
            "tasklets_plugin_failed", "1 if its last load failed.", labels=["profile", "plugin"]
        )
        for profile in self._profiles:
            for pool in profile["pools"]:
                size.add_metric([profile["name"], pool["name"]], pool["size"])
                busy.add_metric([profile["name"], pool["name"]], pool["busy"])
            for plugin in profile["plugins"]:
                failed.add_metric([profile["name"], plugin["name"]], bool(plugin["error"]))
        yield from (size, busy, failed)
