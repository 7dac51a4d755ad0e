import json
import signal
import subprocess

import pytest

from tests.cli.terminal import Terminal
from tests.support.rig import PROGRAMS, until


def in_background(rig, *words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([PROGRAMS / "tell", "default", *words], cwd=rig.home, env=rig.env, **pipes)


def test_the_result_goes_to_stdout_and_the_log_to_stderr(demo):
    done = demo.tell("run", "add", "-5", "b=2")
    assert (done.returncode, done.stdout) == (0, "-3\n")
    assert "adding\n" in done.stderr and "\x1b" not in done.stderr


def test_the_return_code_says_how_it_went(demo, make_rig):
    assert demo.tell("run", "warns").returncode == 4
    failed = demo.tell("run", "fails")
    assert (failed.returncode, failed.stdout) == (8, "")
    assert all(each in failed.stderr for each in ("try 1", "Attempt 2", "try 2", "ValueError: no luck"))
    absent = make_rig().tell("run", "add", 1)
    assert absent.returncode == 12 and "tasklets start" in absent.stderr
    refused = demo.tell("run", "add", "seven")
    assert refused.returncode == 16 and "a must be a whole number, got 'seven'" in refused.stderr


def test_json_gives_the_job_or_the_error(demo):
    job = json.loads(demo.tell("run", "add", 1, "--json").stdout)
    assert (job["tasklet"], job["state"], job["result"], job["error"]) == ("demo.add", "succeeded", 2, None)
    for words, kind in ((("run", "ad"), "NotFound"), (("rnu", "add"), "InvalidInput")):
        answer = json.loads(demo.tell(*words, "--json").stdout)
        assert (answer["return_code"], answer["error"]["kind"]) == (16, kind)
        assert "did you mean" in answer["error"]["message"]


def test_words_after_two_dashes_are_values_even_with_an_equals_sign(demo):
    assert (
        demo.tell("run", "echo", "upper=yes", "é", "--", "--json", "a=b").stdout == '["É", "--JSON", "A=B"]\n'
    )


def test_paths_are_made_absolute_from_where_the_caller_is(demo):
    done = demo.tell("run", "export", "out.csv", cwd=demo.home / "profiles")
    assert done.stdout == f"{demo.home}/profiles/out.csv\n"


def test_a_queued_job_says_what_it_waits_for_and_ctrl_c_cancels_it(demo):
    holder = demo.tell("run", "gated", "never", "--lock", "door", "--detach").stdout.strip()
    with in_background(demo, "run", "add", "1", "--lock", "door") as waiting:
        line = waiting.stderr.readline()
        assert "is waiting for" in line and f"held by job {holder}" in line
        assert f"held by job {holder}" in demo.tell("jobs", "--state", "queued").stdout
        waiting.send_signal(signal.SIGINT)
        assert waiting.wait() == 8 and "cancelled" in waiting.stderr.read()
    assert demo.tell("cancel", holder).returncode == 0
    assert demo.client.request("wait", id=int(holder))["state"] == "cancelled"


def test_a_terminal_gets_a_progress_bar(demo):
    with Terminal(demo, "tell", "default", "run", "gated", "bar") as terminal:
        terminal.expect("██████████░░░░░░░░░░ Rows 50% (5/10)")
        demo.write("bar", "")
        assert terminal.finish() == 0
        assert terminal.text.endswith("done\r\n")


def test_a_second_ctrl_c_forces_a_run_that_ignores_the_first(demo):
    with Terminal(demo, "tell", "default", "run", "stubborn") as terminal:
        terminal.expect("not listening")
        terminal.type("\x03")
        terminal.expect("Ctrl-C again forces it")
        terminal.type("\x03")
        assert terminal.finish() == 8
        terminal.expect("cancelled")


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_run_rides_out_a_restart_with_one_job(own_demo, ending):
    with in_background(own_demo, "run", "gated", "open") as waiting:
        until(lambda: "at the gate" in waiting.stderr.readline())
        getattr(own_demo, ending)()
        until(lambda: "waiting for it to start again" in waiting.stderr.readline())
        own_demo.write("open", "")
        own_demo.start()
        assert (waiting.wait(), waiting.stdout.read()) == (0, "done\n")
    assert [job.attempts for job in own_demo.client.jobs(profile="default")] == [2]


def test_users_text_cannot_drive_a_terminal_but_a_piped_result_is_exact(demo):
    piped = demo.tell("run", "rude")
    assert piped.stdout == "\x1b]0;title\x07 [bold]text\n"
    job = demo.client.jobs(profile="default", tasklet="rude")[0].id
    for words in (("run", "rude"), ("job", job), ("log", job), ("jobs",), ("list",), ("info", "rude")):
        with Terminal(demo, "tell", "default", *words) as terminal:
            terminal.finish()
            assert "\x1b]" not in terminal.raw and "\x07" not in terminal.raw
            assert r"\x1b]0;title\x07 [bold]" in terminal.text, words


def test_it_runs_with_its_output_closed(demo):
    command = ["sh", "-c", '"$0" default run warns >&- 2>&-', PROGRAMS / "tell"]
    assert subprocess.run(command, cwd=demo.home, env=demo.env).returncode == 4


def test_a_closed_pipe_ends_it_quietly(demo):
    job = demo.client.tasklet("chatty").submit()
    job.result()
    with in_background(demo, "log", str(job.id), "--follow") as reading:
        reading.stdout.close()
        assert (reading.wait(), reading.stderr.read()) == (141, "")
