import json
import subprocess
import sys

from tests.cli.terminal import Terminal
from tests.support.rig import until

HEAVY = {"argparse", "asyncio", "dataclasses", "json", "msgspec", "psutil", "rich", "socket", "typing"}


def test_status_imports_next_to_nothing(demo):
    def imported(code):
        code = f"import sys; old = set(sys.modules); {code}; print(*set(sys.modules) - old, file=sys.stderr)"
        options = {"cwd": demo.home, "env": demo.env, "capture_output": True, "text": True, "check": True}
        done = subprocess.run([sys.executable, "-c", code, "default", "status"], **options)
        return done.stdout, {name for name in done.stderr.split() if not name.startswith("tasklet_container")}

    shown, modules = imported("from tasklet_container.cli.tell import main; main()")
    assert "Profile default is loaded" in shown and "\x1b" not in shown
    assert not modules & HEAVY
    assert modules - imported("import tasklet_container.model.durations")[1] <= {
        "__future__",
        "_json",
        "_socket",
    }


def test_a_load_error_is_shown_with_its_file_and_line(demo):
    for command, code in (("plugins", 0), ("status", 0), ("list", 0), ("reload", 12), ("load", 12)):
        done = demo.run("tell", "shaky", command)
        assert done.returncode == code
        assert "profiles/shaky/broken.py:2: RuntimeError: bad start" in done.stdout + done.stderr


def test_a_mistyped_profile_gets_the_nearest_name(demo):
    done = demo.run("tell", "defualt", "status")
    assert done.returncode == 16 and "did you mean 'default'" in done.stderr


def test_info_describes_the_parameters(demo):
    lines = [line.split() for line in demo.tell("info", "export").stdout.splitlines()]
    assert ["path", "path", "required"] in lines and ["days", "int", "30", "Days", "to", "keep"] in lines


def test_schedules_are_changed_and_shown_with_their_source(demo):
    def schedules(*words):
        done = demo.tell(*words, "--json")
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)["schedules"]

    assert "(from the code)" in demo.tell("list", "yearly").stdout
    options = "--tz Asia/Tokyo --between 08:00-18:00 --working-day -1 --calendar default --start 2090-01-01"
    options += " --until 2095-01-01 --times 3 --missed skip --overlap queue"
    [only] = schedules("schedule", "yearly", "0 9 * * *", "days=7", *options.split())
    assert (only["next_run"], only["kwargs"], only["times"]) == ("2090-01-31T00:00:00.000Z", {"days": "7"}, 3)
    assert len(schedules("schedule", "yearly", "52w", "--add", "--kwargs", '{"days": 2}')) == 2
    shown = demo.tell("info", "yearly").stdout
    assert shown.count("(set by command)") == 2 and "missed=skip, overlap=queue" in shown
    assert demo.tell("suspend", "yearly").returncode == 0
    assert "suspended" in demo.tell("list", "yearly").stdout
    assert all(each["next_run"] for each in schedules("resume", "yearly"))
    assert [each["source"] for each in schedules("unschedule", "yearly")] == ["code"]
    assert "--reset" in demo.tell("unschedule", "yearly").stdout
    assert [each["source"] for each in schedules("unschedule", "yearly", "--reset")] == ["code"]
    assert demo.tell("schedule", "yearly", "5m", "days=seven").returncode == 16


def test_skipped_slots_are_shown_with_the_reason(demo):
    assert demo.tell("schedule", "gated", "50ms", "gate=skips").returncode == 0
    [passed, *_] = until(lambda: demo.client.request("info", tasklet="gated")["schedules"][0]["passed"])
    assert passed["reason"] in demo.tell("info", "gated").stdout
    assert passed["reason"] in demo.tell("list").stdout
    assert demo.tell("unschedule", "gated").returncode == 0
    demo.write("skips", "")


def test_each_attempt_is_shown_and_a_failed_job_can_be_retried(demo):
    job = json.loads(demo.tell("run", "fails", "--json").stdout)["id"]
    shown = demo.tell("job", job).stdout
    assert "Attempt 1  failed" in shown and "Attempt 2  failed" in shown and "demo.py" in shown
    assert demo.tell("log", job).stdout.startswith("try 2")
    assert demo.tell("log", job, "--attempt", 1).stdout.startswith("try 1")
    assert demo.tell("log", job, "--attempt", 3).returncode == 16
    assert json.loads(demo.tell("jobs", "--tasklet", "fails", "--limit", 1, "--json").stdout)[0]["id"] == job
    assert demo.tell("retry", job).stdout == f"Queued job {job} again\n"
    assert demo.client.request("wait", id=job)["attempts"] > 2
    assert demo.tell("retry").returncode == demo.tell("cancel", job, "--all").returncode == 16


def test_watch_stacks_and_follow_show_a_live_run(demo):
    job = demo.client.tasklet("gated").submit("watched")
    with (
        Terminal(demo, "tell", "default", "status", "--watch") as watch,
        Terminal(demo, "tell", "default", "log", job.id, "--follow") as log,
        Terminal(demo, "tell", "default", "log", "--follow") as whole,
    ):
        watch.expect("██████████░░░░░░░░░░  Rows 50% (5/10)")
        log.expect("at the gate")
        assert f"Job {job.id} (demo.gated)" in demo.tell("stacks").stdout
        demo.client.tasklet("gated").options(delay="1h").submit("later")
        assert demo.tell("cancel", "gated").stdout.startswith("Cancelled 1 job\nAsked 1 running job to stop.")
        assert log.finish() == 0 and "cancelled" in log.text
        whole.expect("default/demo: ")
        watch.type("\x03")
        assert watch.finish() == 0 and watch.raw.endswith("\x1b[?25h\x1b[?1049l")


def test_a_profile_is_resized_unloaded_and_loaded(own_demo):
    assert own_demo.tell("resize", "on_demand", 3).returncode == 0
    assert "on_demand 0/3" in own_demo.tell("status").stdout
    assert own_demo.tell("unload").returncode == 0
    assert "is not loaded" in own_demo.tell("status").stdout
    assert "serving" in own_demo.tell("load").stdout
    assert own_demo.tell("reload", "demo").returncode == 0
    assert "default/demo: " in own_demo.tell("log").stdout
