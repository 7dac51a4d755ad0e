"""What a flow's author can count on, in a sandbox."""

import re
from datetime import date
from decimal import Decimal

import pytest

from tasklet_container import InvalidInput, JobFailed, NotFound
from tasklet_container.authoring import replay
from tasklet_container.model.errors import LoadError
from tests.support.sandboxes import sandbox_of  # noqa: F401

# ruff: noqa: F811

ORDER = """
    from dataclasses import dataclass
    from datetime import date
    from decimal import Decimal

    calls, seen = [], []

    @dataclass
    class Receipt:
        items: tuple[int, ...]
        total: Decimal
        day: date

    def charge(number: int, flow: Flow) -> Receipt:
        calls.append(flow.key)
        print("charging")
        return Receipt((number, 2), Decimal("1.10"), date(2027, 1, 4))

    @tasklet
    def pack(item: int) -> str:
        return f"label {item}"

    @tasklet
    def email(number: int) -> date:
        return date(2027, 1, number)

    @tasklet(lock="orders")
    @hung_after("1m")
    def order(number: int, flow: Flow, monitor):
        print("begun")
        seen.append(flow.step(charge, number, flow))
        approval = flow.receive("approved", timeout="1d")
        print("approved")
        labels = flow.map("pack", [{"item": item} for item in seen[-1].items])
        flow.sleep("1w")
        seen.append(flow.call(email, number))
        print("done")
        return approval, labels, monitor.attempt
"""


def outline(job):
    return [(step.name, step.state) for step in job.steps()]


def test_a_flow_waits_in_one_attempt_and_repeats_no_step_or_line(sandbox_of):
    box = sandbox_of(ORDER, pools={"on_demand": 1})
    job = box.submit("order", 7)
    assert (job.state, job.waiting_for) == ("queued", "the signal approved or its timeout, in 1d")
    assert [run.outcome for run in job.runs()] == ["waiting"]
    box.advance("1h")
    job.signal("approved", {"by": "finance"})
    assert job.waiting_for == "its sleep to end, in 7d"

    assert job.result() == [{"by": "finance"}, ["label 7", "label 2"], 1]
    assert job.log() == "begun\ncharging\napproved\ndone\n"
    assert (job.started_at, job.finished_at) == ("2027-01-04T00:00:00.000Z", "2027-01-11T01:00:00.000Z")
    assert [run.outcome for run in job.runs()] == ["succeeded"]
    *receipts, day = box.module.seen
    assert len(box.module.calls) == 1 and len(receipts) == 5 and day == date(2027, 1, 7)
    assert receipts == [box.module.Receipt((7, 2), Decimal("1.10"), date(2027, 1, 4))] * 5
    steps = job.steps()
    assert outline(job) == [(name, "succeeded") for name in ("charge", "approved", "pack", "sleep", "email")]
    assert steps[1].result == {"by": "finance"} and steps[3].finished_at == job.finished_at
    assert box.batch(steps[2].batch).results() == steps[2].result
    assert box.job(steps[4].job).asked_by == f"job {job.id}"
    with pytest.raises(InvalidInput, match=r"has ended \(succeeded\)"):
        job.signal("approved")
    with pytest.raises(InvalidInput, match="is not a flow"):
        box.tasklet("pack").options(delay=5).submit(1).signal("approved")


def test_a_waiting_flow_keeps_its_lock_and_survives_kills_suspension_and_edits(sandbox_of, tmp_path):
    box = sandbox_of(ORDER)
    older = box.tasklet("order").options(delay=5).submit(1)
    older.cancel()
    job = box.submit("order", 7)
    assert older.retry().waiting_for == f"lock orders, held by job {job.id}"
    job.suspend()
    job.signal("approved", "early")
    job.signal("approved", "second")
    assert outline(job)[-1] == ("approved", "waiting")
    box.kill()
    plugin = tmp_path / "demo.py"
    plugin.write_text(plugin.read_text().replace('print("begun")', "flow.step(os.getpid)"))
    box.start()
    job.resume()
    box.advance("1w")
    assert job.result()[0] == "early" and older.refresh().state == "queued"
    assert len(box.module.calls) == 1  # That is the older job's.


FAILING = """
    import subprocess
    import pydantic

    calls, caught, broken = [], [], {"ship"}

    class Declined(Exception):
        def __init__(self, card, *, code):
            super().__init__(f"{card} was declined")
            self.code, self.connection = code, object()

    class Card(pydantic.BaseModel):
        number: int

    def charge(how):
        calls.append(how)
        if how == "own":
            raise Declined("visa", code=51)
        if how == "file":
            open("/no/such/file")
        if how == "model":
            Card(number="x")
        subprocess.run(["false"], check=True)

    def ship(flow):
        calls.append(flow.key)
        if "ship" in broken:
            raise OSError("no van")

    @tasklet(retries=1, backoff="1m")
    def order(flow: Flow):
        for how, kind, field in (
            ("own", Declined, "code"), ("file", FileNotFoundError, "filename"),
            ("model", pydantic.ValidationError, "__class__"),
            ("run", subprocess.CalledProcessError, "returncode"),
        ):
            try:
                flow.step(charge, how)
            except kind as error:
                caught.append((getattr(error, field), how == "model" or str(error)))
        flow.step(ship, flow)
"""


def test_a_retry_resumes_at_the_failed_step_and_caught_errors_take_the_same_path(sandbox_of):
    box = sandbox_of(FAILING)
    job, module = box.submit("order"), box.module
    job.signal("unrelated")
    assert job.waiting_for.startswith("its retry")
    with pytest.raises(JobFailed, match="no van"):
        job.result()
    assert re.findall(r"in (\w+)\n", job.error.traceback) == ["order", "ship"]
    *charges, first_key, second_key = module.calls
    assert charges == ["own", "file", "model", "run"] and first_key == second_key
    assert module.caught[:4] == module.caught[4:] and module.caught[0] == (51, "visa was declined")
    assert [(step.state, step.caught, step.error.type) for step in job.steps()[::4]] == [
        ("failed", True, "Declined"),
        ("failed", False, "OSError"),
    ]

    with pytest.raises(NotFound, match="no step 'chrage'; did you mean 'charge'"):
        job.retry(from_step="chrage")
    module.broken.clear(), module.calls.clear()
    job.retry(from_step="charge#3").result()
    assert module.calls == ["model", "run", first_key]
    with pytest.raises(InvalidInput, match="it has succeeded"):
        job.retry(from_step="charge")
    assert len(job.steps()) == 5
    box.call("order")
    assert module.calls[-1] != first_key


def test_what_would_give_a_wrong_result_fails_and_says_why(sandbox_of, monkeypatch):
    box = sandbox_of("""
        import contextlib, itertools, sqlite3
        counter = itertools.count()

        class Order:
            def __init__(self, number):
                self.number = number

        def use(*values): ...
        def unstorable(): return object()
        def outer(flow): flow.step(use)

        @tasklet(retries=3)
        def run(case: str, flow: Flow):
            with contextlib.suppress(BaseException):
                if case == "changes":
                    flow.step(use, Order(next(counter)))
                elif case == "same":
                    odd = {1: 2, "1": {None, 3, "a"}, (1, 2): float("nan")}
                    flow.step(use, sqlite3.connect(":memory:"), odd, "\\udc80", Order(1), Path("a"), use)
                elif case == "unstorable":
                    flow.step(unstorable)
                while case == "endless":
                    flow.step(use)
                flow.sleep(1)
            return "swallowed"

        @tasklet(lock="one")
        def misuse(case: str, flow: Flow):
            if case == "lock":
                flow.call("middle")
            flow.step(lambda: 1) if case == "lambda" else flow.step(outer, flow)

        @tasklet
        def middle(flow: Flow):
            flow.call("misuse", "lambda")
    """)
    monkeypatch.setattr(replay, "MOST_STEPS", 5)
    job = box.submit("run", "same")
    assert job.state == "queued" and job.result() == "swallowed"
    for tasklet, case, message in (
        ("run", "changes", "the step use has other arguments than those on record"),
        ("run", "unstorable", "the step unstorable has run, but its result cannot be stored as JSON"),
        ("run", "endless", "a flow can have 5 steps"),
        ("misuse", "lambda", "A step is a function with a name"),
        ("misuse", "nested", "use was asked for inside the step outer"),
        ("misuse", "lock", "would wait for ever: job .* holds the lock one"),
    ):
        with pytest.raises(JobFailed, match=message) as failure:
            box.call(tasklet, case)
        assert failure.value.job.attempts == 1


def test_signals_come_in_order_and_one_after_the_timeout_is_kept(sandbox_of):
    box = sandbox_of("""
        @tasklet
        def collect(flow: Flow):
            got = [flow.receive("n"), flow.receive("n", timeout="1h")]
            try:
                got.append(flow.receive("n", timeout="1h"))
            except TimeoutError as error:
                got.append(str(error))
            flow.sleep(minutes=1)
            return [*got, flow.receive("n", timeout=0)]
    """)
    job = box.submit("collect")
    job.signal("n", b"\x00")
    box.stop()
    job.signal("n", 2)
    box.advance("2h")
    box.start()
    box.stop()
    box.advance("2h")
    job.signal("n", 3)
    box.start()
    assert job.result() == [b"\x00", 2, "the signal n did not come in time", 3]


FAMILY = """
    runs, broken = [], {2}

    @tasklet
    def part(n: int):
        runs.append(n)
        if n in broken:
            raise ValueError(f"bad {n}")
        return n

    @tasklet(at_most_once=True)
    def pay():
        part(2)

    @tasklet(retries=1, backoff=1)
    def parent(child: str, items: list, flow: Flow):
        return flow.map(child, items)

    @tasklet
    def tolerant(flow: Flow):
        try:
            flow.call("part", 2)
        except JobFailed as error:
            flow.sleep(1)
            return error.job.state, str(error)

    @tasklet
    def nap(monitor):
        monitor.sleep("1h")

    @tasklet
    def napper(flow: Flow):
        return flow.call("nap")
"""


def test_children_are_made_once_and_a_failed_one_raises_in_its_flow(sandbox_of):
    box = sandbox_of(FAMILY)
    runs = box.module.runs
    assert box.call("parent", "part", []) == []
    job = box.submit("parent", "part", [[1], [2], [3]])
    with pytest.raises(JobFailed, match=r"\(part\) failed: ValueError: bad 2"):
        job.result()
    assert sorted(runs) == [1, 2, 2, 3]
    runs.clear()
    assert box.submit("parent", "pay", [{}]).wait().attempts == 2 and runs == [2]
    state, message = box.call("tolerant")
    assert state == "failed" and message.endswith("bad 2") and runs == [2, 2]
    with pytest.raises(JobFailed, match=r"Item 0: demo\.part: n must be a whole number"):
        box.call("parent", "part", [["x"]])

    box.module.broken.clear()
    assert job.retry().result() == [1, 2, 3]
    assert len(box.jobs(tasklet="part")) == 4


def test_a_cancel_reaches_every_descendant_and_a_retry_brings_them_back(sandbox_of):
    box = sandbox_of(FAMILY, pools={"on_demand": 2})
    job = box.submit("parent", "napper", [{}] * 3)
    assert job.waiting_for == f"batch {job.steps()[0].batch} (napper)"
    job.cancel()
    assert {each.state for each in box.jobs()} == {"cancelled"}
    assert outline(job) == [("napper", "interrupted")]
    assert job.retry().result() == [None] * 3
    assert [each.state for each in box.jobs()] == ["succeeded"] * 7


def test_an_async_flow_can_gather_steps_and_waits(sandbox_of):
    box = sandbox_of("""
        calls, broken = [], [True]

        async def slow(n: int, flow: Flow) -> int:
            key = flow.key
            await asyncio.sleep(n)
            calls.append(n)
            assert key == flow.key
            return n

        def fragile():
            assert not broken

        @tasklet
        def double(n: int):
            return 2 * n

        @tasklet
        async def together(flow: Flow):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(flow.areceive("go")), group.create_task(flow.astep(slow, 5, flow))]
            got = await asyncio.gather(
                flow.acall(double, 1), flow.amap("double", [(2,)]), flow.asleep("1h"), return_exceptions=True
            )
            await asyncio.gather(flow.astep(slow, 9, flow), flow.astep(fragile))
            return [task.result() for task in tasks] + got
    """)
    job = box.submit("together")
    assert outline(job) == [("go", "waiting"), ("slow", "running")]
    box.advance(5)
    job.signal("go", "now")
    assert job.wait().error.type == "AssertionError"
    box.module.broken.clear()
    assert job.retry().result() == ["now", 5, 2, [4], None]
    assert box.module.calls == [5, 9]


def test_tasks_that_overtake_each_other_keep_their_own_steps_and_keys(sandbox_of):
    box = sandbox_of("""
        keys, ended, edit = {}, [], [0]

        async def work(n: int, stage: int, flow: Flow) -> int:
            keys[n, stage] = flow.key
            await asyncio.sleep(10 - n)
            ended.append((n, stage))
            return n

        async def chain(n, flow):
            got = [await flow.astep(work, n, 1, flow), await flow.astep(work, n, 2 + edit[0], flow)]
            await flow.asleep(minutes=10 - n)
            return [*got, await flow.astep(work, n, 3, flow)]

        @tasklet
        async def all_three(flow: Flow):
            return await asyncio.gather(*(chain(n, flow) for n in (1, 2, 3)))
    """)
    job = box.submit("all_three")
    box.advance(12)
    keys, ended = box.module.keys, box.module.ended
    box.kill()
    box.start()
    assert job.result() == [[1] * 3, [2] * 3, [3] * 3]
    assert [box.module.keys[n, 2] for n in (1, 2, 3)] == [keys[n, 2] for n in (1, 2, 3)]
    assert sorted(ended + box.module.ended) == [(n, stage) for n in (1, 2, 3) for stage in (1, 2, 3)]
    assert box.module.ended[-3:] == [(3, 3), (2, 3), (1, 3)]

    job = box.submit("all_three")
    box.advance("1m")
    box.module.edit[0] = 5
    with pytest.raises(JobFailed, match="has other arguments than those on record"):
        job.result()


def test_secrets_and_warnings_of_steps_outlive_a_wait(sandbox_of):
    box = sandbox_of("""
        def log_in(monitor):
            monitor.warn("the key is old")
            return {"session": Secret("hunter2-hunter2")}

        def echo(text):
            return f"<{text}>"

        @tasklet
        def use(flow: Flow, monitor):
            session = flow.step(log_in, monitor)["session"]
            flow.step(echo, session)
            flow.sleep("30d")
            print(session, flow.receive("pin")["password"])
            return session == "hunter2-hunter2"
    """)
    job = box.submit("use")
    job.signal("pin", {"password": "swordfish"})
    assert job.result() and job.warnings == ["the key is old"]
    assert job.log() == "WARNING the key is old\n******** ********\n"
    shown = [{"session": "********"}, "<********>", None, {"password": "********"}]
    assert [step.result for step in job.steps()] == shown


def test_a_flow_is_supplied_by_its_annotation_alone_and_can_be_called_loose(sandbox_of):
    box = sandbox_of("""
        @tasklet
        def pump(flow: int, f: Flow | None = None):
            f.sleep(0)
            return f.step(abs, flow)
    """)
    assert box.call("pump", -3) == box.module.pump(-3, box.module.Flow()) == 3
    with pytest.raises(LoadError, match="cannot be a flow"):
        sandbox_of("@service\ndef serve(flow: Flow): ...")


def test_a_prune_spares_a_flows_children_and_then_takes_its_steps_along(sandbox_of):
    box = sandbox_of(ORDER)
    job = box.submit("order", 7)
    job.signal("approved")
    job.signal("never received")
    children = [child.id for child in box.jobs(tasklet="pack")]
    box.advance("1d")
    assert box.request("prune", ids=children) == 0
    job.result()
    [archived] = box.request("export", ids=[job.id])
    assert len(archived["steps"]) == 5
    assert box.request("prune", ids=[*children, job.id]) == 3
    assert not box._db.run("SELECT job FROM steps UNION SELECT job FROM signals")
