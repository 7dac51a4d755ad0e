"""`enqueue`, from the caller to the job."""

import asyncio
import os
import random
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tasklet_container import InvalidInput, JobFailed, NotFound, Unavailable, connect
from tasklet_container.testing import Sandbox
from tests.client.work import Marks, start
from tests.cluster.proxy import Proxy
from tests.support.rig import until

#: Prints each label once its entry is acknowledged, from two threads in each of two processes.
PRODUCER = """
import itertools, os, sys, threading, time
from tasklet_container import connect

echo = connect(lazy=True).tasklet("echo")

def produce(labels):
    for label in labels:
        echo.enqueue(label)
        os.write(1, f"{label}\\n".encode())
        time.sleep(0.002)

def labels(thread):
    return (f"{os.getpid()}-{thread}-{n}" for n in itertools.count())

produce([f"{os.getpid()}-before-the-fork"])
os.fork()
threading.Thread(target=produce, args=(labels("a"),)).start()
produce(labels("b"))
"""


def test_entries_wait_for_a_container_and_become_jobs_in_their_order(rig):
    with connect(rig.home, lazy=True) as one, connect(rig.home, lazy=True) as other:
        entries = [
            (one, other)[n % 2].tasklet("note").options(lock="l").enqueue("marks", str(n)) for n in range(20)
        ]
        delayed = one.tasklet("echo").options(delay="1h", unique="u").enqueue()
        same = asyncio.run(one.tasklet("echo").options(unique="u").aenqueue())
        stale = one.tasklet("echo").options(expires="50ms").enqueue()
        assert "23 entries wait for a container" in rig.run("tasklets", "inbox").stdout

        container = start(rig)
        assert [entry.result(30) for entry in entries] == Marks(rig).seen == [*map(str, range(20))]
        assert delayed.job(30) == same.job(30) == container.entry(same.id).job(0)
        assert stale.job(30).error.type == "Expired", "it counts from the enqueue"
        assert delayed.job().waiting_for.startswith("its delay")
        assert delayed.job().asked_by == container.tasklet("echo").submit().asked_by

        async def while_it_runs():
            echo = container.tasklet("echo")
            return await asyncio.gather(*await asyncio.gather(*map(echo.aenqueue, range(150))))

        assert asyncio.run(while_it_runs()) == list(range(150))
        assert container.status().inbox == []
        entries[0].job().delete()
        with pytest.raises(NotFound, match="its job has been deleted"):
            entries[0].job()
    container.close()
    until(lambda: not list((rig.home / ".tasklets/inbox").glob("*.entries")))


def test_a_bad_entry_fails_and_one_for_an_unknown_tasklet_waits(rig):
    rig.plugin("late", "@tasklet\ndef login(name: str, pin: Secret): ...")
    container = start(rig)
    divide, login = container.tasklet("divide"), container.tasklet("login")
    actor = container.actor(plugin="work")
    actor.stop()
    bad = {
        "must be a whole number": divide.options(lock="l").enqueue("seven", 1),
        "no job or batch 987654": divide.options(after=987654).enqueue(1, 1),
        "priority": divide.options(priority="high").enqueue(1, 1),
        actor.id: actor.tasklet("divide").enqueue(1, 1),
        "has no parameter 'remember'": login.enqueue("ann", "8642", remember=True),
    }
    unknown, mistyped = container.tasklet("late.new").enqueue(1), container.tasklet("typo").enqueue()
    assert divide.options(lock="l").enqueue(6, 3).result(30) == 2
    for cause, entry in bad.items():
        with pytest.raises(JobFailed, match=cause):
            entry.result(30)
    assert entry.job().arguments == {"name": "ann", "pin": "********", "remember": True}
    with pytest.raises(TimeoutError, match=r"for late\.new to be loaded"):
        unknown.job(0)
    assert "1 entry waits for typo of profile default" in rig.run("tasklets", "status").stdout

    rig.plugin(
        "late",
        "@tasklet\ndef new(n: int): return -n\n@tasklet\ndef login(name, pin: Secret, remember): return pin",
    )
    assert unknown.result(30) == -1
    assert entry.job().retry().result(30) == "8642"
    if not rig.store:  # It takes a problem ten seconds to count, but no CPU.
        until(lambda: ("stranded", "typo") in [(it.kind, it.subject) for it in container.status().problems])
    assert rig.run("tasklets", "inbox", "--drop", "typo").returncode == 0
    with pytest.raises(NotFound):
        mistyped.job(30)


def test_each_acknowledged_entry_is_one_job_whichever_side_is_killed(rig):
    container, chance, acknowledged = start(rig), random.Random(18), rig.home / "acknowledged"

    def go_on_for(entries):
        wanted = len(rig.read("acknowledged").split()) + entries
        until(lambda: len(rig.read("acknowledged").split()) >= wanted)

    def kill(producer):
        os.killpg(producer.pid, signal.SIGKILL)
        producer.wait()

    for _ in range(2):
        with acknowledged.open("a") as output, ExitStack() as stack:
            for _ in range(2):
                producer = subprocess.Popen(
                    [sys.executable, "-c", PRODUCER], cwd=rig.home, env=rig.env, stdout=output,
                    start_new_session=True,
                )  # fmt: skip
                stack.callback(kill, producer)
            go_on_for(chance.randrange(100, 300))
            rig.kill()
            go_on_for(50)
            rig.start(ready=False)
            go_on_for(chance.randrange(100, 300))
    container.tasklet("echo").enqueue("last").result(60)
    until(lambda: not container.status().inbox)
    labels = [job.arguments["value"] for job in container.jobs(tasklet="echo", limit=None)]
    assert len(labels) == len(set(labels)) and set(labels) > set(rig.read("acknowledged").split())
    assert len(list((rig.home / ".tasklets/inbox").glob("*.entries"))) <= 1


def test_a_full_inbox_refuses_and_a_backup_holds_what_waits(rig, make_rig, tmp_path):
    start(rig, "limits: {inbox: 100KB}")
    rig.stop()
    echo, entries = rig.client.tasklet("echo"), []
    with pytest.raises(Unavailable, match=r"limit of 100 ?KB \(limits.inbox\)"):
        for _ in range(101):
            entries.append(echo.enqueue("x" * 1000))
    assert len(entries) > 50
    assert rig.run("tasklets", "store", "backup", tmp_path / "backup").returncode == 0
    other = make_rig()
    assert other.run("tasklets", "store", "restore", tmp_path / "backup").returncode == 0
    restored = start(other)
    assert restored.entry(entries[-1].id).result(30) == "x" * 1000
    assert len(restored.jobs(tasklet="echo", limit=None)) == len(entries)


def test_an_entry_follows_the_applications_transaction(make_rig, postgres, tmp_path):
    rig = make_rig(postgres.new_database())
    container, url = start(rig), rig.store.replace("postgresql:", "postgresql+psycopg:")
    echo = container.tasklet("echo")

    engine = sqlalchemy.create_engine(url)
    with (
        psycopg.connect(rig.store, row_factory=psycopg.rows.dict_row) as plain,
        Session(engine) as session,
        engine.connect() as core,
    ):
        for connection in (plain, session, core):
            joined = echo.options(connection=connection)
            undone = joined.enqueue("rolled back")
            connection.rollback()
            with pytest.raises(NotFound, match="rolled back"):
                undone.job(30)
            entry = joined.enqueue("committed")
            assert echo.call(1) == echo.enqueue(1).result(30) == 1  # The open transaction holds nothing up.
            with pytest.raises(TimeoutError, match="for its transaction"):
                entry.job(0)
            connection.commit()
            assert entry.result(30) == "committed"
        with pytest.raises(InvalidInput, match="Only enqueue can join"):
            joined.submit()
        with pytest.raises(InvalidInput, match="would block the event loop"):
            asyncio.run(joined.aenqueue())
    engine.dispose()

    async def asynchronously():
        engine, homeless = create_async_engine(url), connect(tmp_path, lazy=True).tasklet("echo")
        async with await psycopg.AsyncConnection.connect(rig.store) as plain, AsyncSession(engine) as session:
            for connection in (plain, session):
                entry = await homeless.options(connection=connection).aenqueue("awaited")
                await connection.commit()
                assert await container.entry(entry.id).aresult(30) == "awaited"
        await engine.dispose()

    asyncio.run(asynchronously())
    assert not container.jobs(text="rolled back")
    with psycopg.connect(rig.store, autocommit=True) as limited:  # It has only what the manual grants.
        role = f"shop_{limited.info.dbname}"
        limited.execute(
            f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA tasklets TO {role};"
            f"GRANT SELECT, INSERT ON tasklets.inbox TO {role}; SET ROLE {role}"
        )
        entry = connect(tmp_path, lazy=True).tasklet("echo").options(connection=limited).enqueue("granted")
        assert container.entry(entry.id).result(30) == "granted"
    with psycopg.connect(postgres.url()) as elsewhere, pytest.raises(Unavailable, match="has no inbox"):
        echo.options(connection=elsewhere).enqueue()


def test_entries_outlast_a_full_queue_damage_and_a_restore(make_rig, tmp_path):
    rig, other = make_rig(), make_rig()
    container = start(rig, "limits: {queued: 2}")
    held = [container.tasklet("echo").options(delay="1h").submit() for _ in range(2)]
    once, note = (container.tasklet(name).enqueue("marks", name) for name in ("once", "note"))
    with pytest.raises(TimeoutError, match="for the container to take it in"):
        note.job(0)
    assert rig.run("tasklets", "store", "backup", tmp_path / "backup").returncode == 0
    held[0].cancel()
    assert (once.result(30), note.result(30)) == ("once", "note")

    assert other.run("tasklets", "store", "restore", tmp_path / "backup").returncode == 0
    with connect(other.home, lazy=True) as producer:
        entries = [producer.tasklet("echo").enqueue(word) for word in ("one", "two", "three")]
    [segment] = (other.home / ".tasklets/inbox").glob("*.entries")
    segment.write_bytes(segment.read_bytes().replace(b'"two"', b'"twp"'))
    restored = start(other)
    assert [restored.entry(it.id).result(30) for it in (note, *entries[::2])] == ["note", "one", "three"]
    assert [job.state for job in restored.jobs(tasklet="inbox.unreadable")] == ["failed"]
    with pytest.raises(JobFailed, match="may have run since the backup"):
        restored.entry(once.id).result(30)


def test_any_node_finds_an_entry_and_the_files_serve_while_the_database_is_away(make_rig, postgres):
    url, proxy = postgres.new_database(), Proxy(postgres.port)
    with closing(proxy):
        here, there = make_rig(url.replace(f":{postgres.port}/", f":{proxy.port}/")), make_rig(url)
        echo, far = start(here).tasklet("echo"), start(there)
        here.stop()
        assert far.entry(echo.enqueue("by the table").id).result(30) == "by the table"
        proxy.cut()
        entry = echo.enqueue("by a file")
        homeless = make_rig(here.store)
        with connect(homeless.home, lazy=True) as container, pytest.raises(Unavailable, match="be reached"):
            container.tasklet("echo").enqueue("no node would read its file")
        proxy.mend()
        here.start()
        assert entry.result(30) == "by a file"


def test_a_run_and_a_program_that_is_ending_can_enqueue(bare_rig):
    bare_rig.profile("pools: {on_demand: 1}")
    bare_rig.plugin(
        "family",
        """
        @tasklet
        def parent(name: str, monitor):
            return monitor.container.tasklet(name).enqueue().result()

        @tasklet
        def child():
            return "done"
        """,
    )
    late = "import atexit, tasklet_container as t\n"
    late += "atexit.register(t.connect(lazy=True).tasklet('child').enqueue)"
    subprocess.run([sys.executable, "-c", late], cwd=bare_rig.home, env=bare_rig.env, check=True)
    container = bare_rig.start()
    stuck = container.tasklet("parent").submit("unknown")
    until(lambda: container.status().inbox and container.jobs(tasklet="child"))
    parent = container.tasklet("parent").submit("child")  # The waiting run has given up the only thread.
    assert parent.result(30) == "done"
    assert [job.asked_by.split()[0] for job in container.jobs(tasklet="child")] == ["job", "user"]
    assert stuck.cancel() and stuck.wait(30).state == "cancelled"
    with Sandbox(bare_rig.home / "profiles/default/family.py") as sandbox:
        assert sandbox.call("parent", "child") == sandbox.tasklet("child").enqueue().result() == "done"
