"""The pages on the Python client and the protocol say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tasklet_container import Container
from tasklet_container.client.actors import Actor
from tasklet_container.client.jobs import Batch, Job
from tasklet_container.client.queues import Queue
from tasklet_container.client.tasklets import TaskletHandle
from tasklet_container.container.commands.table import every_command

DOCS = Path(__file__).parents[2] / "docs"
PYTHON, PROTOCOL = (DOCS / "reference/python.md").read_text(), (DOCS / "reference/protocol.md").read_text()
#: What a client lends to its own handles.
FOR_HANDLES = {"closed", "session", "transport"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.S)


@pytest.fixture
def run(local_rig):
    local_rig.settings("control: {port: 0}")
    local_rig.write("profiles/default/reports.py", blocks(PYTHON, "python")[0])
    env = local_rig.env | {"PORT": str(local_rig.start().status().control_port)}

    def run(*command):
        done = subprocess.run(
            command, cwd=local_rig.home, env=env, capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_the_python_examples_run(run):
    assert re.fullmatch(
        r"\d+ succeeded\n", run(sys.executable, "-c", "\n".join(blocks(PYTHON, "python")[1:]))
    )


def test_the_shell_example_prints_what_the_page_shows(run):
    assert [run("bash", "-c", *blocks(PROTOCOL, "bash"))] == blocks(PROTOCOL, "text")


def test_the_protocol_page_names_every_method_and_gives_the_right_parameters():
    methods, commands = PROTOCOL.partition("## Methods")[2], every_command()
    in_full = dict(re.findall(r"^\| `([\w.]+)` \|(.*?)\|", methods, re.M))
    by_name = re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\| [A-Z].*", methods, re.M)))
    assert {*in_full, *by_name, "commands"} == commands.keys()
    for method, listed in in_full.items():
        assert set(re.findall(r"[*`\w]+", listed)) == {
            f"**`{each.name}`**" if each.default is each.empty else f"`{each.name}`"
            for each in commands[method].parameters
        }, method


@pytest.mark.parametrize("kind", [Container, TaskletHandle, Job, Batch, Queue, Actor])
def test_the_python_page_names_all_that_is_public(kind):
    public = [name for name in dir(kind) if not name.startswith("_") and name not in FOR_HANDLES]
    blocking = [name for name in public if name.removeprefix("a").rstrip("_") not in {*public} - {name}]
    assert [name for name in blocking if not re.search(rf"[`.]{name}\b", PYTHON)] == []
