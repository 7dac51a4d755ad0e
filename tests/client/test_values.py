"""A result is the value that was returned, or an error, and secrets reach only those who need them."""

import json
import os
import shutil
import urllib.request
from decimal import Decimal
from pathlib import Path

import msgspec
import pydantic
import pytest

from tasklet_container import InvalidInput, JobFailed, ResultUnavailable, Secret
from tasklet_container.model.secrets import MASK
from tests.support.rig import Rig, until
from tests.support.sandboxes import sandbox_of  # noqa: F401

PLUGIN = """
import asyncio, functools, subprocess, threading
from decimal import Decimal
from typing import Literal

KEY = Secret("a-constant")
print("importing with", KEY)

@tasklet
@run_on_queue("echoes")
@run_on_trigger("ECHO", sync=True)
def echo(value):
    return value

@tasklet
def shout(text: str):
    return text.upper()

@tasklet
def checksum(data: bytes, monitor: Monitor):
    monitor.values["last"] = data
    return data + monitor.values["last"]

@run_on_event("blob")
def on_blob(event):
    return event.data

@tasklet(retries=2, backoff="1ms")
def odd(kind: str):
    return {"nan": {"mean": float("nan")}, "lock": [threading.Lock()], "large": "x" * 17 * 2**20}[kind]

@tasklet
@run_on_queue("prices")
@run_on_trigger("PRICE", sync=True)
def price(amount: Decimal):
    return str(amount)

@run_every("1d", kwargs={"low": -(2**70)})
def span(low: Literal[0, -(2**70)] = 0, high: int = 2**64):
    return high - low

@tasklet
def size_of(file: Path):
    return file.stat().st_size

def passing(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

def running(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))
    return wrapper

@tasklet
async def loop_id(seconds: float = 0):
    print("awaited")
    await asyncio.sleep(seconds)
    return id(asyncio.get_running_loop())

@tasklet
def returns_coroutine(seconds: float = 0):
    return loop_id(seconds)

@tasklet
@passing
def positional(a: int, b: int = 2, *, c: int = 3):
    return [a, b, c]

@tasklet
@running
async def runs_itself(a: int):
    return a

@tasklet(at_most_once=True)
def pay(name: str, looks: bool, monitor: Monitor):
    Path(f"{name}.began").touch()
    while not monitor._run.stop:
        time.sleep(0.005)
    return "half" if looks and monitor.cancelled else "paid"

@tasklet
@run_on_trigger("LOGIN", sync=True)
def login(pin: Secret, fail: bool = False):
    print("trying", pin, [pin])
    if fail:
        subprocess.run(["false", pin], check=True)
    return {"session": f"for {pin}"}

@tasklet
def configured(settings, monitor: Monitor):
    monitor.status("." * 990 + settings["salt"])
    print(settings["salt"], os.environ["MYSQL_PWD"], os.environ["PWD"], Secret("made-here"))
    return settings["salt"].encode()

@tasklet
def scheduled(pin: Secret, salt: str):
    pass

@run_on_event("job.succeeded")
def report(event):
    if event.data["tasklet"] == "demo.login":
        Path("event.json").write_text(repr(event.data))
"""
PIN, SALT, DIGITS = r"Tr0ub\dor&3", "salt-from-a-file", "12345678901234567890.12"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def rig(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    rig = Rig(tmp_path_factory.mktemp("values"), url)
    rig.env |= {"MYSQL_PWD": "inherited-one", "PWD": "/the/working/folder"}
    rig.settings("web: {port: 0, trigger_token: for-triggers}")
    rig.write("salt.txt", f"{SALT}\n")
    rig.profile("""
        settings: {demo: {salt: "${file:salt.txt}"}}
        tasklets:
          demo.scheduled: {schedule: {every: 1d, kwargs: {pin: "8642", salt: "${file:salt.txt}"}}}
    """)
    rig.plugin("demo", PLUGIN)
    try:
        rig.start()
        yield rig
    finally:
        rig.close()


def on_sqlite(test):
    """For what the store plays no part in."""
    return pytest.mark.parametrize("rig", ["sqlite"], indirect=True)(test)


def http(rig, path, body=None):
    url = until(lambda: rig.client.request("values", profile="system", plugin="web").get("url"))
    headers = {"Authorization": f"Bearer {rig.read('.tasklets/token').strip()}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url + path, body and body.encode(), headers)) as response:
        return response.read().decode()


def test_bytes_stay_bytes_as_arguments_payloads_events_values_and_results(rig):
    container, data = rig.client, b"OK\n\xff"
    assert container.tasklet("checksum").call(data) == data * 2
    assert container.tasklet("echo").submit_many([([data],)]).results(30) == [[data]]
    job = container.queue("echoes").add({"file": data})
    assert job.result(30) == job.payload == {"file": data}
    assert container.job(container.emit("blob", data)[0].id).result(30) == data
    with pytest.raises(InvalidInput, match="text must be text, got bytes"):
        container.tasklet("shout").submit(b"hello")


@on_sqlite
def test_bytes_reach_a_pipe_a_trigger_and_a_page(rig):
    assert rig.tell("run", "checksum", "data=T0s=", text=False).stdout == b"OKOK"
    job = json.loads(http(rig, "/trigger/ECHO", '{"value": {"$tasklets.bytes": "T0s="}}'))["job"]
    assert job["result"] == {"$tasklets.bytes": "T0s="}
    assert "T0s=" in http(rig, f"/jobs/{job['id']}")


def test_a_result_that_cannot_be_stored_is_an_error_and_the_job_is_not_repeated(rig):
    causes = {"nan": "mean is nan", "lock": r"\[0\] is of type lock", "large": "17 MB is over the limit"}
    batch = rig.client.tasklet("odd").submit_many([(kind,) for kind in causes])
    assert [type(each) for each in batch.results(30, return_exceptions=True)] == [ResultUnavailable] * 3
    for job, cause in zip(batch, causes.values(), strict=True):
        with pytest.raises(ResultUnavailable, match=cause):
            job.refresh().result()
        assert (job.state, job.attempts, len(job.warnings), job.fields["result"]) == ("succeeded", 1, 1, None)
    told = rig.tell("run", "odd", "nan")
    assert (told.returncode, told.stdout) == (4, "") and "mean is nan" in told.stderr


@on_sqlite
def test_a_json_number_reaches_a_decimal_with_all_its_digits(rig):
    assert json.loads(http(rig, "/trigger/PRICE", f'{{"amount": {DIGITS}}}'))["job"]["result"] == DIGITS
    queued = rig.run("tasklets", "queue", "add", "prices", DIGITS)
    assert rig.client.job(int(queued.stdout)).result(30) == DIGITS
    assert rig.tell("schedule", "price", "1s", "--times", "1", "--kwargs", '{"amount": 1.10}').returncode == 0
    [job] = until(lambda: [job for job in rig.client.jobs(tasklet="price") if job.origin == "schedule"])
    assert job.result(30) == "1.10"


def test_whole_numbers_of_any_size_can_be_defaults_choices_and_a_schedules_arguments(rig):
    span = rig.client.tasklet("span")
    assert (span.info().parameters[1].default, span.info().schedules[0].kwargs) == (2**64, {"low": -(2**70)})
    assert span.call(-(2**70)) == 2**64 + 2**70


@on_sqlite
def test_a_returned_coroutine_is_awaited_on_the_shared_loop_and_decorators_work(rig):
    tasklet = rig.client.tasklet
    assert tasklet("returns_coroutine").call() == tasklet("loop_id").call()
    assert (tasklet("positional").call(a=1), tasklet("runs_itself").call(7)) == ([1, 2, 3], 7)
    job = tasklet("returns_coroutine").submit(600)
    until(job.log)
    job.cancel()
    assert job.wait(30).state == "cancelled"


def test_a_run_that_never_saw_the_cancel_request_has_succeeded(rig):
    for looks, ending in ((False, "succeeded"), (True, "cancelled")):
        job = rig.client.tasklet("pay").submit(ending, looks)
        until((rig.home / f"{ending}.began").exists)
        assert job.cancel() and job.wait(30).state == ending
        queue = rig.client.queue("outside", create=True)
        job = queue.add(1)
        with queue.claim(timeout=30) as claimed:
            job.cancel()
            assert not looks or claimed.refresh().cancel_requested
        assert job.wait(30).state == ending


@on_sqlite
def test_a_caller_whose_folder_was_deleted_can_submit(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path)
    assert rig.client.tasklet("size_of").call(rig.home / "salt.txt") == len(SALT) + 1
    with pytest.raises(InvalidInput, match="working folder has been deleted"):
        rig.client.tasklet("size_of").submit(Path("salt.txt"))
    assert rig.tell("--home", rig.home, "run", "shout", "a", cwd=None).stdout == "A\n"


def test_a_secret_argument_is_masked_for_all_but_the_caller(rig):
    container, whole = rig.client, {"session": f"for {PIN}"}
    job = container.tasklet("login").submit(PIN)
    assert job.result(30) == whole
    listed = container.jobs(tasklet="login")[0]
    assert (listed.arguments, listed.fields["result"]) == ({"pin": MASK}, {"session": f"for {MASK}"})
    assert listed.outcome() == container.job(job.id).result() == whole
    assert json.loads(http(rig, "/trigger/LOGIN", json.dumps({"pin": PIN})))["job"]["result"] == whole
    with pytest.raises(JobFailed) as failure:
        container.tasklet("login").call(PIN, fail=True)
    shown = [
        job.log(), str(failure.value), failure.value.job.log(), http(rig, f"/jobs/{job.id}"),
        rig.tell("job", job.id).stdout, until(lambda: rig.read("event.json")),
    ]  # fmt: skip
    assert [text for text in shown if "Tr0ub" in text or MASK not in text] == []
    assert container.jobs(text="Tr0ub") == []


def test_a_claimants_result_and_message_hide_the_payloads_secrets(rig):
    queue = rig.client.queue("logins", create=True)
    job = queue.add({"code": Secret("97531")})
    claimed = queue.claim(timeout=30)
    claimed.complete(f"used {claimed.payload['code']}", message=f"took {claimed.payload['code']}")
    assert "97531" not in str([job.refresh().fields["result"], job.message, job.fields["payload"]])
    assert job.result(30) == "used 97531"


def test_a_plain_payload_is_masked_where_its_reader_takes_a_secret(sandbox_of):  # noqa: F811
    sandbox = sandbox_of(
        """
        from dataclasses import dataclass

        @dataclass
        class Card:
            holder: str
            digits: Secret

        @run_on_queue("cards")
        def charge(card: Card):
            return len(card.digits)

        @run_on_queue("pins")
        def check(pin: Secret):
            return len(pin)
        """
    )
    cards = sandbox.queue("cards").add_many([{"holder": "ada", "digits": "4111"}])
    jobs = [*cards.jobs(), sandbox.queue("pins").add("97531")]
    assert [job.result() for job in jobs] == [4, 5]
    listed = {job.id: job.fields["payload"] for job in sandbox.jobs()}
    assert [listed[job.id] for job in jobs] == [{"holder": "ada", "digits": MASK}, MASK]


@on_sqlite
def test_files_and_inherited_secrets_are_masked_in_a_container_and_in_debug(rig):
    job = rig.client.tasklet("configured").submit()
    line = f"{MASK} {MASK} /the/working/folder {MASK}\n"
    assert (job.result(30), job.log()) == (SALT.encode(), line)
    assert job.refresh().fields["result"] == MASK and "salt" not in job.progress.status
    assert line in rig.run("tasklets", "debug", "demo.configured").stdout
    assert f"importing with {MASK}" in rig.log
    assert rig.client.tasklet("scheduled").info().schedules[0].kwargs == {"pin": MASK, "salt": MASK}


def test_the_archive_has_bytes_as_bytes_and_no_secrets(local_rig):
    local_rig.settings("keep: {succeeded: 1ms, archive: archive}")
    local_rig.plugin("demo", "@tasklet\ndef login(pin: Secret): return [pin, b'OK']")
    container = local_rig.start()
    for _ in range(2):  # A tasklet's last job is never pruned.
        container.tasklet("login").call(PIN)

    def archived():
        container.tasklet("housekeeping.prune", profile="system").call()
        lines = [line for file in local_rig.home.glob("archive/*") for line in file.read_text().splitlines()]
        return [job for job in map(json.loads, lines) if job["tasklet"] == "demo.login"]

    [job] = until(archived)
    assert (job["arguments"], job["result"]) == ({"pin": MASK}, [MASK, {"$tasklets.bytes": "T0s="}])


def test_check_masks_what_a_container_would(local_rig):
    local_rig.env["BORG_PASSPHRASE"] = "inherited-one"
    local_rig.plugin("demo", "raise ValueError(os.environ['BORG_PASSPHRASE'])")
    checked = local_rig.run("tasklets", "check", "--profile", "default")
    assert f"ValueError: {MASK}" in checked.stdout + checked.stderr


class Order(pydantic.BaseModel):
    total: Decimal = pydantic.Field(serialization_alias="sum")
    buyer: str = pydantic.Field(alias="buyerName")
    card: pydantic.SecretStr


def test_pydantic_models_go_both_ways_and_their_secrets_stay_hidden(sandbox_of, monkeypatch):  # noqa: F811
    monkeypatch.setitem(os.environ, "API_TOKEN", "inherited-one")
    sandbox = sandbox_of(
        """
        from decimal import Decimal
        from pydantic import BaseModel, Field, SecretStr

        class Order(BaseModel, strict=True):
            total: Decimal
            buyer: str = Field(alias="buyerName")
            card: SecretStr
            note: Secret | None = None

        class Settings(BaseModel):
            code: SecretStr

        @run_on_queue("orders")
        def price(order: Order, settings: Settings, cvv: SecretStr | None = None):
            print(order.card.get_secret_value(), settings.code.get_secret_value(), os.environ["API_TOKEN"])
            return order

        @tasklet
        def nap():
            return asyncio.sleep(3600, "rested")

        @tasklet
        def lazy():
            def rows():
                yield 1
            return rows()
        """,
        settings={"code": "from-settings"},
    )
    card = "4242" * 30
    order = {"total": "1.10", "buyerName": "Ada", "card": card}
    for given in (Order(**order), order):
        job = sandbox.submit("price", given, cvv="123")
        assert job.result() == {"total": "1.10", "buyer": "Ada", "card": card, "note": None}
        assert job.log() == f"{MASK} {MASK} {MASK}\n"
        assert "4242" not in str(job.refresh().fields) and job.arguments["cvv"] == MASK
    queued = sandbox.queue("orders").add(order | {"total": msgspec.Raw(DIGITS)})
    assert (queued.result()["total"], queued.log()) == (DIGITS, f"{MASK} {MASK} {MASK}\n")
    with pytest.raises(JobFailed, match="order is not valid: total: Field required") as failure:
        sandbox.call("price", {"card": card, "buyer": "Ada"})
    assert "42" not in str(failure.value)
    assert sandbox.call("nap") == "rested"
    with pytest.raises(JobFailed, match="whose code has not run"):
        sandbox.call("lazy")
