"""A container with default settings in a throwaway home, reached as a user would."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

from tasklet_container import Container, Unavailable, connect

from .bench import require, require_results
from .posting import await_port, free_port
from .processes import PATIENCE, PROGRAMS, Daemon, Gate, output_of, scratch


def source(plugin: str, version: int = 0) -> str:
    text = (Path(__file__).parent / "plugins" / f"{plugin}.py").read_text()
    return text.replace("VERSION = 0", f"VERSION = {version}")


def numbered(count: int) -> list[dict[str, int]]:
    return [{"n": n} for n in range(count)]


class Product:
    daemon: Daemon
    client: Container

    def __init__(self, home: Path, resources: ExitStack, store: str | None, web: bool, settings: str) -> None:
        self.home, self.store, self._resources = home, store, resources
        self._gate: Gate | None = None
        (home / "profiles/default").mkdir(parents=True)
        settings += f"\nstore: {store}\n" if store else "\n"
        if web:
            self.web_port = free_port()
            settings += f"web: {{port: {self.web_port}}}\n"
        (home / "tasklets.yaml").write_text(settings)

    def save(self, name: str, text: str) -> None:
        """Into the profile, in one step."""
        (draft := self.home / "draft").write_text(text)
        draft.replace(self.home / "profiles/default" / name)

    def start(self) -> None:
        """Returns as soon as it listens."""

        def connected() -> Container | None:
            with suppress(Unavailable):
                return connect(self.home, patience=1)
            return None

        self.daemon = self._resources.enter_context(Daemon(self.home, [PROGRAMS / "tasklets", "start"]))
        self.client = self._resources.enter_context(self.daemon.until(connected, 0.001))

    def stop(self) -> None:
        self.client.close()
        self.daemon.stop()

    def settle(self) -> None:
        """Until every plugin serves, and the host that only described the housekeeping has gone."""

        def settled() -> bool:
            profiles = self.client.request("ready")["profiles"]
            plugins = [plugin for profile in profiles for plugin in profile["plugins"]]
            for plugin in plugins:
                require(not plugin["error"], f"{plugin['name']} did not load: {plugin['error']}")
            hosts = [host["plugin"] for profile in profiles for host in profile["hosts"]]
            return "housekeeping" not in hosts and all(plugin["state"] == "serving" for plugin in plugins)

        self.daemon.until(settled, 0.02)

    def hold(self) -> None:
        """Occupy each node's threads, so that submitted jobs stay queued until `release`."""
        if self._gate is None:
            status = self.client.status("default")
            size = next(
                pool["size"] for pool in status["profiles"][0]["pools"] if pool["name"] == "on_demand"
            )
            threads = size * len(status["nodes"])
            self._gate = gate = self._resources.enter_context(Gate(self.home))
            self.client.tasklet("basic.hold").submit_many([{"gate": gate.path}] * threads)
            self.daemon.until(lambda: gate.holds(threads))

    def release(self) -> float:
        assert self._gate
        gate, self._gate = self._gate, None
        return gate.open()

    def count(self, state: str) -> int:
        return int(self.client.status("default")["profiles"][0]["counts"][state])

    def tell(self, *words: str) -> str:
        return output_of(self.home, PROGRAMS / "tell", "default", *words)

    @cached_property
    def _http(self) -> tuple[HTTPConnection, dict[str, str]]:
        await_port(self.daemon, self.web_port)
        connection = HTTPConnection("127.0.0.1", self.web_port, timeout=PATIENCE)
        self._resources.callback(connection.close)
        return connection, {"Authorization": f"Bearer {(self.home / '.tasklets/token').read_text().strip()}"}

    def fetch(self, path: str, json: str | None = None) -> str:
        """Over one connection that stays open. With `json`, a POST."""
        connection, headers = self._http
        connection.request(
            "POST" if json else "GET", path, json, headers | {"Content-Type": "application/json"}
        )
        answer = connection.getresponse()
        body = answer.read().decode()
        require(answer.status == 200, f"{path} answered {answer.status}: {body[:200]}")
        return body


@contextmanager
def running(
    plugins: Mapping[str, str] | None = None,
    store: str | None = None,
    web: bool = False,
    profile: str = "",
    settings: str = "",
) -> Iterator[Product]:
    """Started and settled. Its plugins are given as sources by name; by default `basic` alone."""
    with scratch() as home, ExitStack() as resources:
        product = Product(home, resources, store, web, settings)
        for name, text in (plugins or {"basic": source("basic")}).items():
            product.save(f"{name}.py", text)
        if profile:
            product.save("profile.yaml", profile)
        product.start()
        product.settle()
        yield product


def run_rate(product: Product, count: int, tasklet: str = "basic.noop") -> float:
    """Jobs a second, from the gate's opening until the last result is stored. Any backlog is passed."""
    product.hold()
    batch = product.client.tasklet(tasklet).options(priority=50).submit_many(numbered(count))
    require(batch.progress["queued"] == count, "jobs started before the clock did")
    began = product.release()
    batch.wait(PATIENCE)
    seconds = time.perf_counter() - began
    product.hold()
    require_results(batch.results(), count)
    return count / seconds


def run_rate_in_pool(product: Product, count: int, tasklet: str, pool: int) -> float:
    """As `run_rate`. The pool grows only as the clock starts, because each held slot takes a thread."""
    handle = product.client.tasklet(tasklet)
    handle.call(0)
    product.hold()
    batch = handle.submit_many(numbered(count))
    require(batch.progress["queued"] == count, "jobs started before the clock did")
    began = product.release()
    product.client.request("resize", pool="on_demand", size=pool)
    batch.wait(PATIENCE)
    seconds = time.perf_counter() - began
    require_results(batch.results(), count)
    return count / seconds
