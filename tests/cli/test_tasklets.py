import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tasklet_container.cli.program import execute
from tasklet_container.config.container import load_container_settings
from tasklet_container.model.home import Home
from tests.support.rig import PROGRAMS, is_gone, until


@pytest.fixture
def detach(local_rig):
    """Starts a container in the background, and makes sure that it ends."""
    processes = []

    def start():
        done = local_rig.run("tasklets", "start", "--detach")
        assert done.returncode == 0, done.stderr
        processes.append(psutil.Process(int(local_rig.read(".tasklets/container.lock"))))
        return done, processes[-1].pid

    yield start
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_init_makes_a_home_and_overwrites_nothing(local_rig):
    made = local_rig.home / "made"
    assert local_rig.run("tasklets", "init", "made").returncode == 0
    assert (made / "profiles/default").is_dir() and (made / "plugins").is_dir()
    assert ".tasklets/" in local_rig.read("made/.gitignore")
    assert load_container_settings(Home(made)).web.port == 7656
    local_rig.write("made/tasklets.yaml", "mine")
    assert json.loads(local_rig.run("tasklets", "init", "--json", cwd=made).stdout)["created"] == []
    assert local_rig.read("made/tasklets.yaml") == "mine"
    assert local_rig.run("tasklets", "init", "tasklets.yaml").returncode == 12


def test_a_detached_container_reports_its_plugins_and_is_gone_after_stop(local_rig, detach):
    local_rig.settings("web: {port: 0}")
    local_rig.plugin("good", "@tasklet\ndef fine(): return 1")
    local_rig.write("profiles/default/bad.py", "def (")
    started, pid = detach()
    assert "profiles/default/bad.py:1" in started.stderr
    token = local_rig.read(".tasklets/token").strip()
    url, _, signed = local_rig.run("tasklets", "web").stdout.strip().partition("/sign-in#token=")
    assert signed == token and url in started.stdout and token not in started.stdout + started.stderr
    assert build_opener(ProxyHandler({})).open(f"{url}/healthz").status == 200
    status = local_rig.run("tasklets", "status").stdout
    assert f"pid {pid}" in status and "this one" in status and url in status

    second = local_rig.run("tasklets", "start", "--detach")
    assert second.returncode == 12 and f"already running in {local_rig.home} (pid {pid})" in second.stderr
    assert local_rig.run("tasklets", "stop").returncode == 0
    assert is_gone(pid)
    assert local_rig.run("tasklets", "stop").returncode == 12


def test_a_start_that_fails_says_why(local_rig):
    local_rig.settings("leese: 5s")
    for words in (["start"], ["start", "--detach"]):
        done = local_rig.run("tasklets", *words)
        assert done.returncode == 16 and "tasklets.yaml:1" in done.stderr and "Traceback" not in done.stderr


def test_a_port_in_use_is_reported_and_force_ends_even_a_frozen_container(local_rig, detach, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        local_rig.settings(f"web: {{port: {(port := taken.getsockname()[1])}}}")
        started, pid = detach()
        assert "The web admin is not running" in started.stderr and str(port) in started.stderr
        assert local_rig.run("tasklets", "web").returncode == 12
    os.kill(pid, signal.SIGSTOP)
    monkeypatch.setattr("tasklet_container.cli.handlers.container._OBEYS_WITHIN", 0.05)
    assert execute("tasklets", ["stop", "--force"], str(local_rig.home)) == 0
    assert is_gone(pid)


def test_in_the_foreground_it_logs_the_web_address_and_ends_on_ctrl_c(local_rig):
    local_rig.settings("web: {port: 0}")
    with open(local_rig.home / "stderr.txt", "w") as stderr:
        command = [PROGRAMS / "tasklets", "start"]
        local_rig.process = subprocess.Popen(command, cwd=local_rig.home, env=local_rig.env, stderr=stderr)
    until(lambda: "http://127.0.0.1:" in local_rig.read("stderr.txt"))
    local_rig.process.send_signal(signal.SIGINT)
    assert local_rig.process.wait() == 0
    assert local_rig.read(".tasklets/token").strip() not in local_rig.read("stderr.txt")


def test_next_needs_no_home_but_uses_its_zone_and_calendars(local_rig, tmp_path):
    def slots(*words, **options):
        return json.loads(local_rig.run("tasklets", "next", *words, "--count", 2, "--json", **options).stdout)

    gap = slots("30 2 * * *", "--tz", "Europe/Berlin", "--from", "2027-03-27T12:00:00Z", cwd=tmp_path)
    assert gap == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]
    local_rig.settings("timezone: Asia/Tokyo\ncalendars: {default: {holidays: [2027-01-29]}}")
    last = slots("0 18 * * *", "--working-day", -1, "--from", "2027-01-04")
    assert last == ["2027-01-28T18:00:00+09:00", "2027-02-26T18:00:00+09:00"]
    assert slots("0 0 30 2 *")["return_code"] == 16
    shown = local_rig.run("tasklets", "next", "90m", "--from", "2027-01-04", "--times", 1).stdout
    assert shown.splitlines()[1:] == ["  Mon 2027-01-04 01:30:00 JST"]


def test_a_queue_is_managed_and_its_payloads_come_masked(demo):
    def queue(*words, code=0, **options):
        done = demo.run("tasklets", "queue", *words, **options)
        assert done.returncode == code, done.stderr
        return done.stdout

    queue("create", "mail")
    first = queue("add", "mail", '{"to": "a", "password": "hunter22"}', "--topic", "welcome").strip()
    second = queue("add", "mail", "-", "--priority", 5, input='"from stdin"').strip()
    queue("add", "mail", "not json", code=16)
    queue("add", "mial", "1", code=16)
    queue("suspend", "mail", "--job", second)
    listed = queue("jobs", "mail")
    assert all(each in listed for each in ("welcome", "********", "from stdin", "someone to resume it"))
    assert "hunter22" not in listed + queue("jobs", "mail", "--json") + demo.tell("job", first).stdout
    queue("suspend", "mail")
    assert queue("list").splitlines()[1].split()[:3] == ["mail", "suspended", "2"]
    assert json.loads(queue("resume", "mail", "--json"))["suspended"] is False
    queue("delete", "mail", "--job", second)
    queue("delete", "mail", code=16)
    queue("delete", "mail", "--force")
    assert queue("list", "--json") == "[]\n"


def test_an_actor_is_listed_used_and_stopped(demo):
    demo.client.actor("import-7", plugin="demo", create=True)
    assert (
        json.loads(demo.tell("run", "add", 1, "--actor", "import-7", "--json").stdout)["actor"] == "import-7"
    )
    assert "import-7" in demo.run("tasklets", "actor", "list").stdout
    assert demo.run("tasklets", "actor", "stop", "import-8").returncode == 16
    assert demo.run("tasklets", "actor", "stop", "import-7").returncode == 0
    assert demo.client.actors() == []
