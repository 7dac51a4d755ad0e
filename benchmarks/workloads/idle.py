"""What a container costs while it has nothing to do."""

from collections.abc import Iterator

from ..bench import Bench, Figures, Side, require
from ..peers import huey
from ..product import running, source
from ..rows import Row, within

WINDOW, FURTHER = 10, 10


def _measure(bench: Bench) -> Figures:
    with running() as product:
        require(product.client.tasklet("basic.noop").call(1) == 1, "the job gave another result")
        figures = product.daemon.at_rest(bench.seconds(WINDOW))
        for n in range(FURTHER):
            product.save(f"further{n}.py", source("basic"))
        product.client.request("load")
        product.settle()
        for n in range(FURTHER):
            require(product.client.tasklet(f"further{n}.noop").call(n) == n, "the job gave another result")
        return figures | {"further": (product.daemon.megabytes() - figures["memory"]) / FURTHER}


def idle(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.long.alternate(Side("tasklets", _measure), bench.peer(huey.idling(WINDOW)))
    yield ours.row("memory", "Idle with one plugin: memory (PSS)", "MB", peer, within(45))
    yield ours.row("further", "Idle: memory for each further plugin", "MB", target=within(5))
    yield ours.row("cpu", "Idle with one plugin: CPU", "% of a core", peer, within(0.1))
