import json
import random
from xml.etree.ElementTree import fromstring

import apsw
import pytest

from tasklet_container import InvalidInput
from tasklet_container.builtin.web.trigger_formats import from_xml
from tests.builtin.web.support import TRIGGER_TOKEN
from tests.support.rig import until


def trigger(web, path, **parameters):
    return web.post(f"/trigger/{path}", json.dumps(parameters), token=TRIGGER_TOKEN)


def xml(id, more="", **parameters):
    listed = "".join(
        f"<Parameter><ParameterName>{name}</ParameterName><ParameterValue>{value}</ParameterValue></Parameter>"
        for name, value in parameters.items()
    )
    body = f"<TriggerId>{id}</TriggerId>{more}<Parameters>{listed}</Parameters>"
    return f"<EbaseTriggerRequest>{body}</EbaseTriggerRequest>"


def fields(answer):
    root = fromstring(answer.text)
    assert root.tag == "EbaseTriggerResponse"
    return {element.tag: element.text for element in root}


def test_a_trigger_converts_its_parameters_waits_as_declared_and_records_who_asked(web):
    answer = trigger(web, "EXPORT?verbose=true", TABLE="orders", Days="7").json
    assert (answer["return_code"], answer["log"]) == (0, "exporting orders\n")
    assert answer["job"]["result"]["days"] == 7
    assert answer["job"]["asked_by"] == "trigger from 127.0.0.1"
    assert trigger(web, "EXPORT?sync=&verbose=", table="t").json["log"] is None


def test_return_codes_tell_how_the_job_ended(web):
    assert trigger(web, "WARN?sync=1").json["return_code"] == 4
    failed = trigger(web, "FAIL?sync=1")
    assert (failed.status, failed.json["return_code"], failed.json["job"]["attempts"]) == (200, 8, 2)
    started = trigger(web, "STEPS", name="detached").json
    assert (started["return_code"], started["job"]["finished_at"]) == (0, None)
    web.container.job(started["job"]["id"]).cancel()


def test_a_system_reason_is_return_code_12(web):
    store = apsw.Connection(str(web.rig.home / ".tasklets/store.db"))
    store.set_busy_timeout(30_000)
    store.execute("BEGIN IMMEDIATE")
    try:
        answer = trigger(web, "WARN")
        assert (answer.status, answer.json["return_code"]) == (503, 12) and "locked" in answer.json["error"]
        until(lambda: web.get("/healthz").status == 503)
        assert "is locked by another program" in web.page("/")
    finally:
        store.close()
    until(lambda: web.get("/healthz").status == 200)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("work.nightly", b"", 404, "no trigger 'work.nightly'"),
        ("EXPORT", b"", 400, "table is missing"),
        ("EXPORT", b'{"table": "t", "days": "seven"}', 400, "days must be a whole number"),
        ("EXPORT", b'{"table": "a", "table": "b"}', 400, "given twice"),
        ("EXPORT", b'{"table": "a", "days": NaN}', 400, "nan"),
        ("EXPORT", b'{"table": "\\ud800"}', 400, "JSON"),
        ("EXPORT", b'{"table": ', 400, "line 1"),
        ("EXPORT", b"\xff\xfe\xfd", 400, "JSON"),
        ("EXPORT", b"[1]", 400, "JSON object"),
        pytest.param("EXPORT", b"[" * 100_000, 400, "limits.depth", id="deep"),
        ("EXPORT?sync=maybe", b"", 400, "sync must be true or false"),
        ("EXPORT?table=t", b"", 400, "Parameters go in the body"),
    ],
)
def test_bad_json_triggers_are_refused_with_the_cause(web, path, body, status, cause):
    answer = web.post(f"/trigger/{path}", body, token=TRIGGER_TOKEN)
    assert (answer.status, answer.json["return_code"], answer.json["job"]) == (status, 16, None)
    assert cause in answer.json["error"]


def test_an_oversized_body_is_refused_whether_or_not_its_size_is_announced(web):
    announced = web.post("/trigger/EXPORT", b"", Content_Length=str(1 << 40))
    streamed = web.finish(web.begin("POST", "/trigger/EXPORT", iter([b" " * (1 << 20), b"{}"])))
    for answer in (announced, streamed):
        assert answer.status == 413 and "1 MB (limits.size)" in answer.json["error"]


def test_a_trigger_needs_a_token(web):
    answer = web.post("/trigger", xml("WARN"), token="")
    assert (answer.status, fields(answer)["ReturnCode"]) == (401, "16")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_xml_trigger_answers_with_its_return_code_and_log(web, encoding):
    body = xml("EXPORT", "<Verbose> Yes </Verbose>", TABLE="Zoë &amp; &lt;co&gt;", days=7)
    body = body.replace("<EbaseTriggerRequest>", '<EbaseTriggerRequest xmlns="urn:example">\n')
    answer = fields(web.post("/trigger", body.encode(encoding), token=TRIGGER_TOKEN))
    assert (answer["ReturnCode"], answer["ExecutionLog"]) == ("0", "exporting Zoë & <co>\n")
    assert web.container.job(int(answer["JobId"])).arguments["days"] == 7


def test_any_log_makes_well_formed_xml(web):
    answer = fields(web.post("/trigger", xml("WARN", "<Synchronous>true</Synchronous><Verbose>1</Verbose>")))
    assert answer["ReturnCode"] == "4" and answer["ExecutionLog"].startswith("bell\\x07 and \ufffd")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "line 1"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + xml("&b;"), "DOCTYPE"),
        ('<?xml version="1.0" encoding="nonesuch"?>' + xml("WARN"), "nonesuch"),
        ("<Request/>", "root element"),
        (xml(""), "needs a TriggerId"),
        (xml("WARN", "<Synchronus>true</Synchronus>"), "did you mean 'Synchronous'"),
        (xml("WARN", "<TriggerId>FAIL</TriggerId>"), "given twice"),
        (xml("EXPORT", table="a<b/>c"), "only text"),
        (xml("WARN").replace("<Parameters>", "<Parameters>days=7"), "no text of its own"),
        (xml("EXPORT", table="a", TABLE="b"), "given twice"),
        pytest.param("<a>" * 60_000, "50,000 tags", id="many"),
    ],
)
def test_bad_xml_triggers_are_refused_with_the_cause(web, body, cause):
    answer = web.post("/trigger", body)
    assert (answer.status, fields(answer)["ReturnCode"]) == (400, "16")
    assert cause in fields(answer)["Message"]


def test_damaged_xml_is_read_or_refused_and_nothing_else():
    chance, sample = random.Random(6), xml("A", "<Verbose>no</Verbose>", x=1, y="é").encode()
    refused = 0
    for _ in range(1000):
        start = chance.randrange(len(sample))
        body = sample[:start] + chance.randbytes(chance.randrange(2)) + sample[start + chance.randrange(30) :]
        try:
            assert from_xml(body).id
        except InvalidInput:
            refused += 1
    assert 0 < refused < 1000


def test_waiting_triggers_hold_up_neither_pages_nor_health_nor_other_triggers(web):
    waiting = [web.begin("POST", "/trigger/STEPS?sync=true", b'{"name": "crowd"}') for _ in range(120)]
    until(lambda: len(web.container.jobs(tasklet="steps", text="crowd", limit=None)) == len(waiting))
    assert web.get("/healthz").status == 200 and "work.steps" in web.page("/")
    assert trigger(web, "EXPORT?sync=false", table="t").json["return_code"] == 0
    waiting.pop().close()
    web.rig.write("crowd-0", "")
    assert {web.finish(connection).json["job"]["state"] for connection in waiting} == {"succeeded"}
