import os
import shutil
import subprocess

import pytest

from tasklet_container.cli.completion import offers, split_unfinished
from tests.cli.terminal import Terminal
from tests.conftest import need
from tests.support.rig import PROGRAMS


def test_the_console_completes_runs_remembers_and_shows_the_log(demo):
    with Terminal(demo, "tasklets", "console") as console:
        console.expect("default>")
        demo.write("profiles/late/late.py", "raise SystemError('seen live')")
        console.expect("seen live")
        console.type("info demo.stu\t")
        console.expect("bborn")
        console.type("\r")
        console.expect("Hung after")
        console.expect("default>")
        console.type("run demo.add 4000 b=321\r")
        console.expect("4321")
        console.expect("default>")
        console.type("statsu token=abcd\r")
        console.expect("did you mean 'status'?")
        console.expect("default>")
        console.type("use shaky\r")
        console.expect("shaky>")
        console.type("\x04")
        assert console.finish() == 0
    shutil.rmtree(demo.home / "profiles/late")
    history = demo.read(".tasklets/console.history")
    assert "run demo.add 4000 b=321" in history and "abcd" not in history


def test_the_console_refuses_a_pipe(demo):
    assert demo.run("tasklets", "console").returncode == 16


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tell d", ["default"]),
        ("tell default re", ["retry", "resume", "restart", "reload", "rename", "resize"]),
        ("tell default run demo.e", ["demo.echo", "demo.export"]),
        ("tell default info exp", ["export"]),
        ("tell default run export path='a b' ", ["style=", "days="]),
        ("tell default run export style=j", ["style=json"]),
        ("tell default run export --det", ["--detach"]),
        ("tell default jobs --state f", ["failed"]),
        ("tell default jobs --state=f", ["--state=failed"]),
        ("tell default resize on", ["on_demand"]),
        ("tell shaky reload ", ["broken"]),
        ("tell nowhere run ", []),
        ("tasklets queue s", ["suspend"]),
        ("tasklets next 5m --tz Europe/Berl", ["Europe/Berlin"]),
    ],
)
def test_completion_offers_what_can_come_next(demo, line, expected):
    (program, *words), start = split_unfinished(line)
    assert list(offers(program, words, start, str(demo.home))) == expected


@pytest.mark.parametrize(
    ("line", "word", "expected"),
    [
        ("tell default run demo.ex", "demo.ex", "demo.export"),
        ("tell default run export style=j", "j", "json"),
    ],
)
def test_the_bash_script_completes(demo, line, word, expected):
    need(shutil.which("bash"), "bash")
    script = 'eval "$(tell completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}; _tasklets_complete tell "$2"'
    env = demo.env | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', "bash", line, word]
    assert subprocess.check_output(command, cwd=demo.home, env=env, text=True) == f"{expected}\n"
