import socket

import pytest

from tasklet_container.builtin.web.sessions import LIFETIME, Sessions
from tests.builtin.web.support import TRIGGER_TOKEN, Web
from tests.support.rig import until

PAGES = (
    "/", "/tasklets", "/tasklets/default/work.export", "/jobs", "/jobs/1", "/jobs/1/log", "/jobs/1/log.txt",
    "/queues", "/batches", "/actors", "/plugins", "/metrics",
)  # fmt: skip


def test_only_the_owners_token_opens_pages_and_actions(web):
    for path in PAGES:
        statuses = [web.get(path, token=token).status for token in ("", "wrong", "é", TRIGGER_TOKEN, None)]
        assert statuses == [401, 401, 401, 403, 200], path
    for path in ("/actions/cancel", "/actions/run", "/sign-out"):
        assert [web.post(path, token=token).status for token in ("", TRIGGER_TOKEN)] == [401, 403]
    assert web.post("/sign-in", {"token": TRIGGER_TOKEN}, token="").status == 401


def test_health_needs_no_token_and_counts_problems_without_naming_them(local_rig):
    web = Web(local_rig)

    def health(query=""):
        answer = web.get(f"/healthz{query}", token="", Host="balancer.internal")
        return answer.status, answer.text

    assert health() == health("?strict") == (200, "ok\n")
    web.post("/trigger/FAIL?sync=1", "{}", token=TRIGGER_TOKEN)
    until(lambda: health() == (200, "degraded: 1 problem\n"))
    assert health("?strict") == (503, "degraded: 1 problem\n")


def test_signing_in_gives_a_session_that_is_neither_the_token_nor_a_cookie(web):
    answer = web.post("/sign-in?next=/jobs%3Fstate%3Dfailed", {"token": f" {web.token}\n"}, token="")
    session = answer.json["session"]
    assert answer.json["next"] == "/jobs?state=failed" and "set-cookie" not in answer.headers
    assert web.token not in session and web.get("/", token=session).status == 401
    assert web.post("/trigger/WARN", token="", X_Session=session).status == 401
    assert "work.export" not in web.get("/tasklets", token="", Accept="text/html").text


@pytest.mark.parametrize(
    "following", ["//example.org", "https://example.org", "/%5Cexample.org", "/%09/example.org"]
)
def test_signing_in_leads_to_no_other_site(web, following):
    assert web.post(f"/sign-in?next={following}", {"token": web.token}, token="").json["next"] == "/"


def test_a_session_cannot_be_altered_and_expires():
    sessions = Sessions("one", {})
    signed = sessions.begin(1000)
    assert sessions.find(signed, 999 + LIFETIME)
    assert not sessions.find(signed, 1000 + LIFETIME)
    assert not sessions.find("9" + signed, 1000)
    assert not Sessions("another", {}).find(signed, 1000)


def test_a_form_needs_a_session_and_its_own_origin(web):
    browser = web.sign_in()
    job = web.container.tasklet("export").options(delay="1h").submit("t")

    def cancel(**headers):
        return web.post("/actions/cancel", {"id": job.id}, **browser | headers).status

    assert cancel(X_Session="") == 401
    assert [cancel(Origin="http://127.0.0.1:1"), cancel(Sec_Fetch_Site="same-site")] == [403, 403]
    assert web.get(f"/actions/cancel?id={job.id}", **browser).status == 405
    assert job.refresh().state == "queued"
    assert cancel(Origin=web.url) == 200
    assert job.refresh().error["message"] == "cancelled by page from 127.0.0.1"


def test_only_known_host_names_are_answered(web):
    for host in ("localhost:1", "LOCALHOST", "192.0.2.1", "[::1]:80", "jobs.example.org:443"):
        assert web.get("/queues", Host=host).status == 200, host
    for host in ("example.com", "localhost.example.com", "example.com/.example.org", ""):
        answer = web.get("/sign-in", Host=host)
        assert answer.status == 400 and "web.allowed_hosts" in answer.text, host


def test_every_answer_has_a_strict_content_security_policy(web):
    for path in ("/", "/sign-in", "/missing", "/static/logo.svg", "/jobs/1/log.txt"):
        headers = web.get(path).headers
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


def test_sessions_and_sign_outs_outlive_a_restart_and_homes_keep_apart(web, local_rig):
    other = Web(local_rig)
    ours, kept, ended = web.sign_in(), other.sign_in(), other.sign_in()
    assert other.get("/", **ours).status == 401
    assert other.post("/sign-out", **ended).status == 200

    waiting = other.begin("POST", "/trigger/STEPS?sync=true", b'{"name": "never"}')
    until(lambda: other.container.jobs(tasklet="steps", states="running"))
    other.container.request("cancel", profile="system", tasklet="web.serve")
    answer = other.finish(waiting)
    assert (answer.status, answer.json["return_code"]) == (503, 12) and "do not resend" in answer.json[
        "error"
    ]
    other.container.job(answer.json["job"]["id"]).cancel()

    local_rig.stop()
    other.start()
    assert [other.get("/", **kept).status, other.get("/", **ended).status] == [200, 401]


def test_a_port_in_use_fails_only_the_web_plugin_which_takes_it_once_free(local_rig):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        local_rig.settings(f"web: {{port: {port}}}")
        local_rig.plugin("work", "@tasklet\ndef one(): return 1")
        container = local_rig.start()
        errors = until(lambda: local_rig.plugin_status("web", "system")["service_errors"])
        assert f"port {port} on 127.0.0.1 is in use" in errors["web.serve"]
        assert container.tasklet("one").call() == 1
    until(lambda: f"http://127.0.0.1:{port}" in local_rig.log)
    assert "Traceback" not in local_rig.log
