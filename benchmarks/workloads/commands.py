"""How many short programs are run each second, beside the least that starting them can cost."""

import subprocess
from collections.abc import Iterator

from ..bench import Bench, Figures, Side, require
from ..processes import PATIENCE
from ..product import running
from ..rows import Row, at_least
from ..timing import seconds_of

RUNS = 4_000


def _as_commands(bench: Bench) -> Figures:
    count = bench.count(RUNS)
    with running() as product:
        product.save("programs.commands.yaml", "commands: {nothing: {run: ['true']}}")
        product.daemon.until(lambda: product.client.request("list", pattern="programs.nothing"), 0.02)
        product.settle()
        nothing = product.client.tasklet("programs.nothing")
        seconds = seconds_of(lambda: nothing.submit_many([{}] * count).wait(PATIENCE))
        require(product.count("succeeded") == count, "not every command succeeded")
    return {"rate": count / seconds}


def _with_xargs(bench: Bench) -> Figures:
    count = bench.count(RUNS)
    # With an argument, `true` would load its locale, and so take longer than ours.
    command = ["xargs", "-P2", "-I{}", "true"]
    return {"rate": count / seconds_of(lambda: subprocess.run(command, input=b"x\n" * count, check=True))}


def run_true(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.alternate(Side("tasklets", _as_commands), bench.peer(Side("`xargs -P2`", _with_xargs)))
    yield ours.row(
        "rate", f"Run the command `true` {bench.count(RUNS):,} times", "jobs/s", peer, at_least(0.5)
    )
