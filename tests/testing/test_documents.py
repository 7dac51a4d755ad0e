"""The tutorial and the testing page, run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.rig import PROGRAMS

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def test_the_tutorial_ends_with_a_wheel_running_in_a_second_home(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TASKLETS_", "PYTEST_"))}
    env |= {"PATH": f"{PROGRAMS}:{env['PATH']}", "UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / ".cache")}
    folder, commands = tmp_path, []

    def run(command):
        return subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)

    try:
        for file, kind, text in BLOCK.findall((DOCS / "tutorial.md").read_text()):
            if kind != "console":
                with open(folder / file, "a" if kind == "python" else "w") as target:
                    target.write(f"\n\n{text}")
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                commands.append(command)
                if command.startswith("cd "):
                    folder = (folder / command[3:]).resolve()
                    # The web admin's usual port may be someone else's on this machine.
                    if (settings := folder / "tasklets.yaml").exists():
                        settings.write_text("")
                    continue
                done = run(command)
                assert done.returncode == 0 and expected.strip() in done.stdout, done.stdout + done.stderr
    except BaseException:
        run("tasklets stop --force")
        raise
    assert "tell default run greet name=Grace" in commands and (folder / "jobs.backup").exists()


def test_the_examples_of_the_testing_page_pass(tmp_path):
    for _, _, text in BLOCK.findall((DOCS / "guides/testing.md").read_text()):
        (tmp_path / text.split()[1]).write_text(text)
    run = "import test_reports as t; print(len([f() for name, f in vars(t).items() if name[:5] == 'test_']))"
    done = subprocess.run([sys.executable, "-c", run], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("\n2\n"), done.stderr
