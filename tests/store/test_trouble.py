"""A store that is locked, full, damaged or away."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import apsw
import pytest

from tasklet_container import JobFailed, Unavailable
from tests.cluster.proxy import Proxy
from tests.support.disks import small_disk
from tests.support.locks import locked
from tests.support.rig import is_gone, until

WORK = """
    import subprocess

    def mark(word):
        with open("marks", "a") as file:
            print(word, file=file)

    def await_gate(monitor):
        while not os.path.exists("gate"):
            monitor.worked()
            monitor.sleep(0.02)

    @tasklet
    def note(word: str, padding: str = ""):
        mark(word)
        print(word)

    @tasklet
    def long(monitor):
        mark("long")
        await_gate(monitor)
        return "kept"

    @tasklet
    @hung_after(1, grace=0.1, without_progress=True)
    def hang(monitor):
        await_gate(monitor)
        child = subprocess.Popen(["sleep", "3600"])
        Path("child").write_text(str(child.pid))
        child.wait()

    @run_on_stop
    def farewell():
        Path("farewell").touch()
"""


def ride_out(rig, outage):
    rig.plugin("work", WORK)
    client = rig.start()
    long, hang = client.tasklet("long").submit(), client.tasklet("hang").submit()
    rig.started(long), rig.started(hang)
    with outage() as cause:
        (rig.home / "gate").touch()
        with pytest.raises(Unavailable, match=cause):
            client.tasklet("note").submit("refused", "x" * 2_000_000)
        until(lambda: cause in (client.status()["store"]["trouble"] or ""))
        child = int(until(lambda: rig.read("child")))
        until(lambda: is_gone(child))
    client.tasklet("note").call("after")
    assert long.result(30) == "kept"
    with pytest.raises(JobFailed, match="progress"):
        hang.result(30)
    assert rig.read("marks").split() == ["long", "after"]
    until(lambda: client.status()["store"]["trouble"] is None)


def test_a_locked_store_is_ridden_out(rig):
    ride_out(rig, lambda: locked(rig))


def test_a_full_disk_is_ridden_out(bare_rig):
    with small_disk(bare_rig, 16) as full:
        ride_out(bare_rig, full)


def test_stop_works_on_a_locked_store_and_a_start_waits_for_it(bare_rig):
    bare_rig.plugin("work", WORK)
    bare_rig.settings("limits: {stop: 5s}")
    job = bare_rig.start().tasklet("note").options(delay="1h").submit("kept")
    hosts = bare_rig.hosts()
    with ThreadPoolExecutor() as pool, locked(bare_rig):
        bare_rig.stop()
        assert all(map(is_gone, hosts)) and (bare_rig.home / "farewell").exists()
        starting = pool.submit(bare_rig.start)
        until(lambda: "locked by another program" in bare_rig.read("stderr.txt"))
        pool.shutdown(wait=False)
    starting.result()
    job.cancel()
    job.retry().result(30)
    assert bare_rig.read("marks") == "kept\n"


def refusal(rig):
    done = rig.run("tasklets", "start")
    assert done.returncode == 12 and "Traceback" not in done.stderr
    return done.stderr


def test_a_start_waits_one_lease_for_a_database_that_is_away(postgres, make_rig):
    with closing(Proxy(postgres.port)) as proxy, ThreadPoolExecutor() as pool:
        rig = make_rig(postgres.new_database().replace(f":{postgres.port}/", f":{proxy.port}/"))
        proxy.cut()
        rig.settings("lease: 100ms")
        assert "cannot be used" in refusal(rig)
        rig.settings("")
        starting = pool.submit(rig.start)
        until(lambda: "Waiting up to 15 s" in rig.read("stderr.txt"))
        proxy.mend()
        assert starting.result().request("ping")["healthy"]


@contextmanager
def untouched(rig):
    def contents():
        return {
            path.name: data for path in rig.home.glob(".tasklets/store.db*") if (data := path.read_bytes())
        }

    before = contents()
    yield
    after = contents()
    assert all(after[name] == data for name, data in before.items() if not name.endswith("-shm"))


def test_a_damaged_store_is_reported_and_never_overwritten(bare_rig):
    rig, store = bare_rig, bare_rig.home / ".tasklets/store.db"
    rig.plugin("work", WORK)
    job = rig.start().tasklet("note").submit("first").wait(30)
    rig.stop()
    with closing(apsw.Connection(str(store))) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'logs'")
    whole = store.read_bytes()
    foreign = apsw.Connection(":memory:")
    foreign.execute("CREATE TABLE recipes (name)")

    for content, cause in [
        (b"not a database" * 1000, "is damaged"),
        (whole[: len(whole) // 2], "is damaged"),
        (foreign.serialize("main"), "another program's data"),
    ]:
        store.write_bytes(content)
        with untouched(rig):
            assert cause in refusal(rig)

    store.write_bytes(b"")
    store.with_name("store.db-wal").write_bytes(b"the last commits")
    with untouched(rig):
        assert "is damaged" in refusal(rig)
    store.with_name("store.db-wal").unlink()

    # Damage in a page that is read only later.
    store.write_bytes(whole[: (page - 1) * 4096] + b"\xff" * 4096 + whole[page * 4096 :])
    rig.start()
    with pytest.raises(Unavailable, match="is damaged"):
        job.log()
    rig.client.request("resize", pool="on_demand", size=2)
    until(lambda: "is damaged" in (rig.client.status()["store"]["trouble"] or ""))
    with untouched(rig):
        rig.client.request("stop", force=True)
        assert rig.process.wait(30) == 0
