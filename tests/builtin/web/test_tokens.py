"""Tokens over HTTP: the API, the pages and the metrics."""

import json
import socket
from contextlib import suppress

from tests.builtin.web.support import TRIGGER_TOKEN


def make(web, name, role, **more):
    return web.container.request("token.create", name=name, role=role, **more)["token"]


def api(web, method, token=None, headers=None, **parameters):
    return web.post(f"/api/{method}", json.dumps(parameters, indent=1), token=token, **headers or {})


def test_the_api_serves_commands_as_the_tokens_holder(web):
    token = make(web, "curl", "submitter", profiles=["default"])
    job = api(web, "submit", token, tasklet="anything", args=[2**70], wait=True).json
    assert (job["result"], job["asked_by"]) == ([2**70, [], {}], "token curl")
    assert web.post("/api/whoami", token=token).json["role"] == "submitter"
    assert web.post("/api/whoami").json["role"] == "owner"
    assert web.post("/trigger/WARN", token=token).json["job"]["asked_by"].startswith("token curl: trigger")
    for answer, status, kind in [
        (api(web, "ping", ""), 401, "BadToken"),
        (api(web, "ping", "tsk_wrong"), 401, "BadToken"),
        (web.post("/api/ping", **web.sign_in()), 401, "BadToken"),
        (api(web, "ping", TRIGGER_TOKEN), 403, "NotAllowed"),
        (api(web, "suspend", token, tasklet="nightly"), 403, "NotAllowed"),
        (api(web, "submit", token, tasklet="prune", profile="system"), 403, "NotAllowed"),
        (api(web, "tokens", token, as_token=None), 400, "InvalidInput"),
        (web.get("/api/ping", token=token), 405, "InvalidInput"),
        (api(web, "login", token), 404, "NotFound"),
        (api(web, "submit", token, tasklet="export", kwargs={"days": "seven"}), 400, "InvalidInput"),
        (web.post("/api/ping", "[1]", token=token), 400, "InvalidInput"),
        (web.post("/api/ping", b'{"asked_by": "\xff"}', token=token), 400, "InvalidInput"),
        (web.post("/api/ping", token=token, Content_Length=str(1 << 30)), 413, "InvalidInput"),
    ]:
        assert (answer.status, answer.json["error"]["kind"]) == (status, kind), answer.text


def test_headers_that_never_end_lose_their_connection(web):
    with socket.create_connection(("127.0.0.1", web.port), timeout=5) as sock, suppress(ConnectionError):
        sock.sendall(b"POST /api/ping HTTP/1.1\r\nX: " + b"a" * 100_000)
        assert sock.recv(1) == b""
    assert api(web, "ping").status == 200


def test_an_idempotency_key_makes_a_resend_safe_and_fits_one_request(web):
    first, second = make(web, "first", "submitter"), make(web, "second", "submitter")
    key = {"Idempotency_Key": "order-7"}
    job = api(web, "submit", first, key, tasklet="export", kwargs={"table": "a", "days": 1}).json
    assert api(web, "submit", first, key, kwargs={"days": 1, "table": "a"}, tasklet="export").json == job
    other = api(web, "submit", first, key, tasklet="export", kwargs={"table": "b"})
    assert other.status == 400 and "different request" in other.text
    assert api(web, "submit", second, key, tasklet="export", kwargs={"table": "a", "days": 1}).json != job
    assert [each["id"] for each in api(web, "jobs", first).json["jobs"]] == [job["id"]]


def test_a_claim_whose_caller_hung_up_takes_no_job(web):
    queue = web.container.queue("over-http", create=True)
    claim = {"queue": "over-http", "session": api(web, "session").json["id"]}
    connection = web.begin("POST", "/api/claim", json.dumps(claim | {"timeout": 60}))
    connection.sock.shutdown(1)
    assert connection.sock.recv(1) == b""
    connection.close()
    api(web, "ping")
    job = queue.add("letter")
    assert api(web, "claim", **claim).json["job"]["id"] == job.id


def test_a_session_has_its_tokens_role_and_ends_with_it(web):
    def sign_in(token, /, **options):
        return web.post("/sign-in", {"token": token}, **{"token": ""} | options)

    viewer, operator = make(web, "eve", "viewer", profiles=["default"]), make(web, "ops", "operator")
    assert sign_in(make(web, "app", "submitter")).status == 403
    # Signing in over the owner's session must not keep that session.
    looking = {"token": "", "X_Session": sign_in(viewer, **web.sign_in()).json["session"]}
    steering = {"token": "", "X_Session": sign_in(operator).json["session"]}
    assert viewer not in looking["X_Session"]
    assert "housekeeping" in web.get("/plugins", **steering).text
    assert "housekeeping" not in web.get("/plugins", **looking).text
    metrics = web.get("/metrics", token=viewer).text
    assert 'profile="default"' in metrics and 'profile="system"' not in metrics

    form = {"profile": "default", "tasklet": "nightly"}
    assert web.post("/actions/resume-tasklet", form, **looking).status == 403
    assert web.post("/actions/resume-tasklet", form, **steering).status == 200
    [entry] = web.container.request("audit", who="ops")
    assert (entry["who"], entry["note"], entry["action"]) == ("token ops", "page from 127.0.0.1", "resume")

    assert api(web, "ping", viewer).status == 200
    web.container.request("token.revoke", name="eve")
    assert [web.get("/", **looking).status, api(web, "ping", viewer).status] == [401, 401]
    assert web.get("/", **steering).status == 200
