"""One run of a command. A Sandbox starts real processes, so these need no container."""

import json
import os
import pwd

import pytest

from tasklet_container import InvalidInput
from tasklet_container.model.errors import LoadError
from tests.support.rig import is_gone


def test_a_command_gets_its_parameters_folder_environment_and_input(sandbox, tmp_path):
    (tmp_path / "work").mkdir()
    with sandbox("""
        env: {GREETING: hello}
        commands:
          show:
            description: Says it all
            run: printf '%s|' $GREETING "${WHO}" "$DAYS" "$(pwd)" $(umask) "$(cat)" ${BASH_VERSION:+bash}
            parameters: {DAYS: 07, WHO: null}
            cwd: work
            umask: 027
            input: typed in
            shell: /bin/bash
          plain: {run: [echo, $GREETING, "; touch x"]}
          nightly: {run: 'echo "$DB"', parameters: {DB: shop}, schedule: "@daily", kwargs: {DB: blog}}
    """) as box:
        hostile = "$(touch x); `touch x` \"' *\n"
        assert (
            box.submit("show", WHO=hostile).log() == f"hello|{hostile}|07|{tmp_path}/work|0027|typed in|bash|"
        )
        assert box.submit("show", 3, ["a", True]).log().startswith('hello|["a",true]|3|')
        assert box.submit("plain").log() == "$GREETING ; touch x\n"
        assert not list(tmp_path.rglob("x"))
        with pytest.raises(InvalidInput, match="WHO is missing"):
            box.submit("show")
        assert "NUL" in box.submit("show", WHO="a\0b").error.message
        box.advance("1d")
        assert [job.log() for job in box.ran("nightly")] == ["blog\n"]
        described = box.request("info", tasklet="show")
        assert (described["doc"], described["line"], described["at_most_once"]) == ("Says it all", 4, True)


def test_an_error_has_the_exit_code_or_signal_and_the_end_of_stderr(sandbox):
    with sandbox(r"""
        commands:
          fails:
            run: seq 100 >&2; echo out; printf '\377 %s\n' "$DB_PASSWORD" >&2; exit 3
            env: {DB_PASSWORD: hunter22}
            retries: 1
          tolerated: {run: exit 24, ok_codes: [0, 24]}
          killed: {run: kill -USR1 $$}
          large: {run: "x=$(yes | head -c 30000000); sleep 100", max_memory: 10MB}
          missing: {run: [no-such-program]}
          nowhere: {run: "true", cwd: /no/such/folder}
    """) as box:
        failed = box.submit("fails").wait()
        last_lines = [*map(str, range(92, 101)), "\ufffd ********"]
        assert failed.error.message == "exited with code 3: " + "\n".join(last_lines)
        assert failed.error.traceback is None and len(failed.runs()) == 2
        assert "out\n" in failed.log() and "hunter22" not in failed.log() and "Traceback" not in failed.log()
        assert "over its max_memory of 10 MB" in box.submit("large").error.message
        assert box.submit("tolerated").state == "succeeded"
        assert [box.submit(name).error.message for name in ("killed", "missing", "nowhere")] == [
            "was killed by SIGUSR1",
            "could not be started: no-such-program: No such file or directory",
            "could not be started: /no/such/folder: No such file or directory",
        ]


def test_a_success_outwaits_background_work_but_no_daemon_and_a_failure_leaves_nothing(sandbox, tmp_path):
    with sandbox("""
        parameters: {CODE: 0}
        commands:
          background:
            run: (while kill -0 $$; do sleep 0.01; done; sleep 0.05; touch finished) >/dev/null 2>&1 &
          daemon:
            run: |
              rm -f pid
              setsid sh -c 'echo $$ > pid; while echo alive; do sleep 0.01; done' &
              until [ -s pid ]; do sleep 0.01; done
              [ $CODE = 0 ] || { env -i sleep 100 & echo $! > unmarked; }
              exit $CODE
    """) as box:
        assert box.submit("background").state == "succeeded" and (tmp_path / "finished").exists()
        assert box.submit("daemon").state == "succeeded"
        daemon = int((tmp_path / "pid").read_text())
        try:
            assert box.submit("daemon", CODE=1).state == "failed"
            assert all(is_gone(int((tmp_path / name).read_text())) for name in ("pid", "unmarked"))
            assert not is_gone(daemon)
        finally:
            os.kill(daemon, 9)


def test_a_user_is_switched_to_with_its_groups_or_refused_at_load(sandbox, monkeypatch):
    for name, value in {"API_TOKEN": "t0ken", "DB": "postgresql://a:pw@db/x", "PLAIN": "kept"}.items():
        monkeypatch.setenv(name, value)
    text = """
        commands:
          who:
            run: echo "$(id -un) $(id -G) $HOME $LOGNAME [$API_TOKEN$DB] $PLAIN $PASSED" > /dev/stderr
            user: nobody
            cwd: /
            env: {PASSED: "${API_TOKEN}"}
    """
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        groups = " ".join(map(str, os.getgrouplist("nobody", nobody.pw_gid)))
        with sandbox(text) as box:
            assert box.submit("who").log() == f"nobody {groups} {nobody.pw_dir} nobody [] kept t0ken\n"
    with pytest.raises(
        LoadError, match=r"ops.commands.yaml:3: who: this machine has no user 'nobody-at-all'"
    ):
        sandbox(text.replace("nobody", "nobody-at-all"))
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(LoadError, match=r":3: who: only a container that runs as root"):
        sandbox(text)


def test_check_and_debug_take_a_commands_file(local_rig):
    local_rig.write(
        "profiles/default/ops.commands.yaml", "commands:\n  hi: {run: echo hi $WHO, parameters: {WHO: null}}"
    )
    local_rig.write("profiles/default/late.commands.yaml", "commands:\n\n  x: {run: x, schedule: 61 * * * *}")
    local_rig.write("profiles/default/short.commands.yml", "")
    report = json.loads(local_rig.run("tasklets", "check", "--json", "--profile", "default").stdout)
    assert [each["tasklets"] for each in report["plugins"]] == [["ops.hi"]]
    misnamed, late = (each["message"] for each in report["problems"])
    assert "rename this file to short.commands.yaml" in misnamed
    assert late.startswith("profiles/default/late.commands.yaml:3: ") and "minute" in late
    assert local_rig.run("tasklets", "debug", "ops.hi", "WHO=you").stderr == "hi you\n"
