"""Callers that hold a token: over HTTP, and over the remote port."""

from collections.abc import Iterator

from tasklet_container import Container, connect

from ..bench import Bench, Figures, Side, require
from ..peers import huey
from ..posting import await_port, post_rate
from ..product import Product, running
from ..rows import Row, at_least, at_most
from ..timing import round_trips

CONNECTIONS, POSTS = 32, 9600


def _token(product: Product) -> str:
    return str(
        product.client.request("token.create", name="app", role="submitter", profiles=["default"])["token"]
    )


def submit_over_http(bench: Bench) -> Iterator[Row]:
    def measure(bench: Bench) -> Figures:
        each = bench.count(POSTS // CONNECTIONS)
        with running(web=True) as product:
            product.hold()
            await_port(product.daemon, product.web_port)
            rate = post_rate(product.web_port, _token(product), CONNECTIONS, each)
            require(product.count("queued") == CONNECTIONS * (each + 1), "not every job is queued")
        return {"rate": rate}

    ours, peer = bench.alternate(
        Side("tasklets", measure), bench.best_peer(huey.behind_starlette(CONNECTIONS, POSTS), "rate")
    )
    yield ours.row("rate", f"`POST /api/submit`, {CONNECTIONS} connections", "jobs/s", peer, at_least(2))


def call_over_tls(bench: Bench) -> Iterator[Row]:
    def side(name: str, client: Container) -> Side:
        return Side(name, lambda bench: round_trips(bench, client.tasklet("basic.noop").call, idle=False))

    with running(settings="remote: {host: 127.0.0.1, port: 0}") as product:
        url = f"tasklets://127.0.0.1:{product.client.status().remote_port}"
        with connect(url, token=_token(product)) as remote:
            ours, local = bench.alternate(side("tasklets", remote), side("the Unix socket", product.client))
    yield ours.row("busy", "Submit to result, over `tasklets://`", "ms", local, at_most(1.3))
