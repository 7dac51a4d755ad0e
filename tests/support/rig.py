"""A real container in a throwaway home."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tasklet_container import Unavailable, connect

PROGRAMS = Path(sys.executable).parent
PRELUDE = "import os, sys, time\nfrom pathlib import Path\nfrom tasklet_container import *\n"
SERVE = (
    "import sys; from tasklet_container.container.main import run;"
    "from tasklet_container.model.home import Home; run(Home(sys.argv[1]), echo=False)"
)


def until(condition, timeout=30):
    """The first true value of `condition()`. The deadline only turns a hang into a failure."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s; last value: {value!r}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)
    return value


def is_gone(pid):
    """A zombie counts: it has ended, and whoever adopted it has yet to notice."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Rig:
    def __init__(self, home, store=None):
        """`store` is a PostgreSQL URL, or None for SQLite."""
        self.home, self.store = Path(home), store
        self.process = self.client = None
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TASKLETS_")}
        (self.home / "profiles/default").mkdir(parents=True, exist_ok=True)
        self.settings("")

    def write(self, path, text):
        """Atomically, as a careful editor does."""
        target = self.home / path
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_name(f".{target.name}.tmp")
        scratch.write_text(textwrap.dedent(text))
        scratch.replace(target)
        return target

    def plugin(self, name, code, profile="default"):
        """The file starts with the three lines of `PRELUDE`."""
        return self.write(f"profiles/{profile}/{name}.py", PRELUDE + textwrap.dedent(code).lstrip("\n"))

    def profile(self, text, profile="default"):
        return self.write(f"profiles/{profile}/profile.yaml", text)

    def settings(self, text):
        return self.write(
            "tasklets.yaml", (f"store: {self.store}\n" if self.store else "") + textwrap.dedent(text)
        )

    def without_built_ins(self):
        """Their host is a fifth of the cost of a start."""
        self.profile("autostart: false", "system")
        return self

    def start(self, ready=True):
        """Returns the client, which stays the same across restarts."""
        with open(self.home / "stderr.txt", "a") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-c", SERVE, self.home], stderr=stderr, env=self.env
            )

        def listening():
            assert self.process.poll() is None, self.read("stderr.txt")
            with suppress(Unavailable):
                return connect(self.home)

        fresh = until(listening)
        fresh.close() if self.client else setattr(self, "client", fresh)
        if ready:
            self.client.request("ready")
        return self.client

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.read("stderr.txt")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.client:
            self.client.close()
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.kill()

    def run(self, program, *words, **options):
        """Run `tell` or `tasklets` in the home."""
        options = {
            "cwd": self.home,
            "env": self.env,
            "capture_output": True,
            "text": True,
            "timeout": 60,
        } | options
        return subprocess.run([PROGRAMS / program, *map(str, words)], **options)

    def tell(self, *words, **options):
        return self.run("tell", "default", *words, **options)

    def read(self, path):
        """Empty where the file is missing. Hosts work in the home, so plugins can leave marks there."""
        return (self.home / path).read_text() if (self.home / path).exists() else ""

    @property
    def log(self):
        return self.read(".tasklets/container.log")

    def status(self, profile="default"):
        return self.client.status(profile)["profiles"][0]

    def plugin_status(self, name, profile="default"):
        return next((each for each in self.status(profile)["plugins"] if each["name"] == name), {})

    def hosts(self, plugin=None, profile="default"):
        return [host["pid"] for host in self.status(profile)["hosts"] if plugin in (None, host["plugin"])]

    def started(self, job, profile="default"):
        """Wait until its body has begun, and return its run."""
        return until(
            lambda: next((run for run in self.status(profile)["runs"] if run["job"] == job.id), None)
        )
