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
    for path in ("/actions/cancel", "/tasklets/default/work.nightly", "/sign-out"):
        assert [web.post(path, token=token).status for token in ("", TRIGGER_TOKEN)] == [401, 403]
    assert web.post("/sign-in", {"token": TRIGGER_TOKEN}, token="").status == 401


def test_health_needs_no_token_and_gives_no_detail(web):
    answer = web.get("/healthz", token="", Host="balancer.internal")
    assert (answer.status, answer.text) == (200, "ok\n")


def test_signing_in_gives_a_guarded_cookie_that_is_not_the_token(web):
    wanted = web.get("/jobs?state=failed", token="", Accept="text/html").headers["location"]
    answer = web.post(wanted, {"token": f" {web.token}\n"}, token="")
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == "/jobs?state=failed"
    assert web.token not in cookie and "HttpOnly" in cookie and "SameSite=strict" in cookie
    assert web.get("/", token=cookie.split(";")[0].split("=")[1]).status == 401
    assert web.post("/trigger/WARN", token="", Cookie=cookie.split(";")[0]).status == 401


@pytest.mark.parametrize(
    "following", ["//example.org", "https://example.org", "/%5Cexample.org", "/%09/example.org"]
)
def test_signing_in_leads_to_no_other_site(web, following):
    assert web.post(f"/sign-in?next={following}", {"token": web.token}, token="").headers["location"] == "/"


def test_a_session_cannot_be_altered_and_expires():
    sessions = Sessions("one", {})
    cookie = sessions.begin(1000)
    assert sessions.find(cookie, 999 + LIFETIME)
    assert not sessions.find(cookie, 1000 + LIFETIME)
    assert not sessions.find("9" + cookie, 1000)
    assert not Sessions("another", {}).find(cookie, 1000)


def test_a_form_needs_its_sessions_csrf_token_and_its_own_origin(web):
    (browser, csrf), (_, others) = web.sign_in(), web.sign_in()
    job = web.container.tasklet("export").options(delay="1h").submit("t")

    def cancel(token, **headers):
        return web.post("/actions/cancel", {"id": job.id, "csrf": token}, **browser, **headers).status

    assert [cancel(""), cancel(others)] == [403, 403]
    assert [cancel(csrf, Origin="http://127.0.0.1:1"), cancel(csrf, Sec_Fetch_Site="same-site")] == [403, 403]
    assert web.get(f"/actions/cancel?id={job.id}", **browser).status == 405
    assert job.refresh().state == "queued"
    assert cancel(csrf, Origin=web.url) == 303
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
    (ours, _), (kept, _), (ended, csrf) = web.sign_in(), other.sign_in(), other.sign_in()
    assert ours["Cookie"].split("=")[0] != kept["Cookie"].split("=")[0]
    assert other.get("/", **ours).status == 401
    assert other.post("/sign-out", {"csrf": csrf}, **ended).status == 303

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
