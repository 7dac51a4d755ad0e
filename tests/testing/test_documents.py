"""The tutorial and the guides to packaging and testing, run as written."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.rig import PROGRAMS, until

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
#: These only look, so they can be repeated until the container has caught up.
LOOKS = ("tasklets problems", "cat ", "tell default job ", "tell default log ")
#: Where a page shows a job's id for the first time, and where its later commands use one.
NEW_ID, USED_ID = r"(?m)^(?:Job )?(\d+)\b", r"(?:(?<=job )|(?<=log )|(?<=retry )|(?<=signal ))\d+"


class Reader:
    """Saves a page's files and types its commands. In their output, `...` stands for anything."""

    def __init__(self, folder):
        self.folder, self.commands, self.ids = folder, [], {}
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("TASKLETS_", "PYTEST_"))}
        self.env["PATH"] = f"{PROGRAMS}:{self.env['PATH']}"
        self.env |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(folder / ".cache")}

    def run(self, command):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, shell=True, cwd=self.folder, env=self.env, timeout=120, **output)

    def follow(self, page):
        for file, kind, text in BLOCK.findall(page):
            if file:
                self.save(self.folder / file, text)
            elif kind == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                    self.commands.append(command)
                    self.type(command, shown)

    def save(self, path, text):
        with open(path, "a") as file:
            file.write(f"\n\n{text}")
        if "profiles" in path.parts:
            # A person is slower than the container's own reload.
            assert self.run("tell default reload").returncode == 0

    def type(self, command, shown):
        if command.startswith("cd "):
            self.folder /= command[3:]
            # The web admin's usual port may be someone else's on this machine.
            (self.folder / "tasklets.yaml").write_text("")
            return
        command = re.sub(USED_ID, lambda id: self.ids[id[0]], command)
        expected = re.escape(shown).replace(re.escape("...\n"), ".*").replace(re.escape("..."), ".*")
        expected = re.sub(r"^\d+|(?<=Job\\ )\d+", r"\\d+", expected)
        if command.startswith(LOOKS):
            until(lambda: re.match(expected, self.run(command).stdout, re.DOTALL))
            return
        done = self.run(command)
        assert re.fullmatch(expected, done.stdout, re.DOTALL) if shown else not done.returncode, done.stdout
        self.ids.update(zip(re.findall(NEW_ID, shown), re.findall(NEW_ID, done.stdout), strict=False))


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    yield reader
    reader.run("tasklets stop --force")


def test_the_tutorial_goes_from_a_first_plugin_to_an_alert_and_a_flow(reader):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    reader.follow((DOCS / "tutorial.md").read_text().replace("8025", str(port)))
    assert "tell default log 7" in reader.commands
    assert "Cannot stat" in (reader.folder / "alerts.txt").read_text()


def test_the_packaging_guide_ends_with_a_wheel_running_in_a_home(reader):
    reader.follow((DOCS / "guides/packaging.md").read_text())
    assert reader.commands[-1] == "tasklets debug greet Ada"


def test_the_examples_of_the_testing_page_pass(tmp_path):
    for _, _, text in BLOCK.findall((DOCS / "guides/testing.md").read_text()):
        (tmp_path / text.split()[1]).write_text(text)
    run = "import test_reports as t; print(len([f() for name, f in vars(t).items() if name[:5] == 'test_']))"
    done = subprocess.run([sys.executable, "-c", run], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
