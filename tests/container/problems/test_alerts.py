"""Alerts from real containers, to a real SMTP server and a real HTTP receiver."""

import json
import subprocess
import sys

import pytest

from tests.support.http_receiver import HttpReceiver
from tests.support.locks import locked
from tests.support.rig import until
from tests.support.smtp import SmtpServer

BACKUP = """
    @tasklet
    def backup(works: bool = False):
        print("<b>copying</b> with", os.environ.get("DB_PASSWORD"))
        if not works:
            raise OSError("no tape")
"""


@pytest.fixture
def web():
    with HttpReceiver() as receiver:
        yield receiver


def test_one_message_when_a_problem_opens_and_one_when_it_closes(bare_rig, web):
    rig = bare_rig
    with SmtpServer() as smtp:
        mail = f"mailto://127.0.0.1:{smtp.port}?from=jobs@example.org&to=ops@example.org"
        rig.settings(f"""
            alerts: {{notify: ["json://{web.address}/hook-secret"], heartbeat: "http://{web.address}/beat"}}
            log: {{level: warning, format: json}}
        """)
        rig.profile(f'env: {{DB_PASSWORD: hunter2-hunter2}}\nalerts: {{notify: "{mail}"}}')
        rig.profile("env: {KEY: '${file:gone.txt}'}", "shop")
        rig.plugin("jobs", BACKUP)
        smtp.mode = "refuse"
        client = rig.start()
        for _ in range(3):
            client.tasklet("backup").submit().wait()
        listed = rig.run("tasklets", "problems")
        assert listed.returncode == 8 and "OSError: no tape" in listed.stdout and "gone.txt" in listed.stdout
        until(lambda: "gone.txt" in web.text and "no tape" in web.text)
        assert "<b>copying</b> with ********" in web.text
        assert list(until(lambda: client.status()["alert_errors"])) == [
            "receiver 1 (mailto) of profile default"
        ]

        # The message that was refused is still owed after a restart, and the others are not repeated.
        rig.stop()
        assert rig.run("tasklets", "problems").returncode == 12
        smtp.mode, heard = "accept", len(web.messages)
        rig.start()
        [letter] = until(lambda: smtp.messages)
        assert letter["Subject"] == "[tasklets] Problem (failing): default/jobs.backup"
        text = letter.get_body(("plain",)).get_content()
        assert "no tape" in text and "hunter2" not in text and "gone.txt" not in text
        client.tasklet("backup").call(True)
        until(lambda: len(smtp.messages) == 2 and len(web.messages) > heard)
        assert [each["title"] for each in web.messages[heard:]] == [smtp.messages[1]["Subject"]]
        assert smtp.messages[1]["Subject"] == "[tasklets] Resolved (failing): default/jobs.backup"
        assert web.text.count("Problem (") == 2 and web.fetched == ["/beat", "/beat"]

        smtp.mode = "refuse"
        tried = rig.run("tasklets", "alerts", "test", "--json")
        assert tried.returncode == 8
        assert [bool(each["error"]) for each in json.loads(tried.stdout)] == [False, True, False]
    entries = [json.loads(line) for line in rig.log.splitlines()]
    assert {entry["level"] for entry in entries} == {"warning", "error"} and "hook-secret" not in rig.log


def test_a_cluster_tells_once_and_each_node_tells_of_a_store_that_is_away(postgres, make_rig, web):
    url = postgres.new_database()
    rigs = [make_rig(url).without_built_ins() for _ in range(2)]
    with HttpReceiver() as stuck:
        stuck.mode = "hang"
        for rig in rigs:
            rig.settings(f'alerts: {{notify: ["json://{stuck.address}", "json://{web.address}"]}}')
            rig.plugin("jobs", BACKUP), rig.plugin("broken", "import nothing_of_the_kind")
            rig.start()
        rigs[0].client.tasklet("backup").submit().wait()
        until(lambda: all(len(rig.client.request("problems")) == 2 for rig in rigs))
        until(lambda: "no tape" in web.text and "nothing_of_the_kind" in web.text and stuck.turned_away)
        assert "old code" not in web.text
        with locked(rigs[0]):
            until(lambda: web.text.count("Problem (store)") == 2)
            assert not rigs[1].client.request("ping")["healthy"]
            assert "store" in [each["kind"] for each in rigs[1].client.request("problems")]
        until(lambda: web.text.count("Resolved (store)") == 2)
        assert web.text.count("Problem (failing)") == web.text.count("Problem (not_loaded)") == 1


def test_the_sender_gives_up_on_a_receiver_that_hangs():
    with SmtpServer() as smtp:
        smtp.mode = "hang"
        url = f"mailto://127.0.0.1:{smtp.port}?from=a@example.org&to=b@example.org&cto=600"
        code = "import apprise; from tasklet_container.builtin.alerts import main; main(time_limit=2)"
        request = json.dumps({"url": url, "title": "t", "body": "b", "kind": "info"})
        done = subprocess.run([sys.executable, "-c", code], input=request, text=True, timeout=60)
        assert done.returncode < 0 and not smtp.messages
