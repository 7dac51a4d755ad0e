"""Starting, weighing and ending the processes of either side."""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from .bench import Figures, require

T = TypeVar("T")
ROOT = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
#: Only turns a hang into a failure.
PATIENCE = 180.0
# Without cached bytecode, each start would measure the compiler.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name != "PYTHONDONTWRITEBYTECODE" and not name.startswith(("TASKLETS_", "PGQUEUER_"))
} | {"PYTHONPATH": str(ROOT)}


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


def until(condition: Callable[[], T | None], pause: float = 0.005) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        require(time.monotonic() < deadline, f"still waiting after {PATIENCE:g} s")
        time.sleep(pause)
    return value


def output_of(folder: Path, *command: str | Path) -> str:
    # No timeout: with one, `subprocess` polls for the exit, and the pauses would be measured.
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    require(done.returncode == 0, f"{command} ended with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout


class Daemon:
    """A process with all its descendants."""

    def __init__(self, folder: Path, command: Sequence[str | Path], **variables: str) -> None:
        self._output = folder / "output.txt"
        with self._output.open("a") as output:
            self.spawned = time.perf_counter()
            self._process = subprocess.Popen(
                command, cwd=folder, env=ENVIRONMENT | variables, stdin=subprocess.DEVNULL, stdout=output,
                stderr=output, start_new_session=True,
            )  # fmt: skip

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def stop(self, by: signal.Signals = signal.SIGTERM) -> None:
        self._process.send_signal(by)
        self._process.wait(PATIENCE)

    def until(self, condition: Callable[[], T | None], pause: float = 0.005) -> T:
        def while_alive() -> T | None:
            if self._process.poll() is not None:
                raise RuntimeError(f"{self._process.args!r} ended: {self._output.read_text()[-2000:]}")
            return condition()

        return until(while_alive, pause)

    def _family(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def megabytes(self) -> float:
        return float(sum(process.memory_full_info().pss for process in self._family()) / 2**20)

    def threads(self) -> int:
        return sum(process.num_threads() for process in self._family())

    def percent_of_a_core(self, seconds: float) -> float:
        """Over the next `seconds`, by Linux's CPU clock for each pid: /proc only counts in 10 ms."""
        clocks = [~process.pid << 3 | 2 for process in self._family()]
        began, before = time.perf_counter(), sum(map(time.clock_gettime, clocks))
        time.sleep(seconds)
        return 100 * (sum(map(time.clock_gettime, clocks)) - before) / (time.perf_counter() - began)

    def at_rest(self, seconds: float) -> Figures:
        time.sleep(seconds / 5)  # For what its last job set going.
        return {"cpu": self.percent_of_a_core(seconds), "memory": self.megabytes()}


class Gate:
    """The harness's end of `gate.wait_at`. It opens at the latest when its block ends."""

    def __init__(self, folder: Path) -> None:
        self._descriptor, self.path = tempfile.mkstemp(dir=folder, prefix="gate-")
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def holds(self, workers: int) -> bool:
        return os.fstat(self._descriptor).st_size >= workers

    def open(self) -> float:
        """Returns the instant, by `perf_counter`."""
        opened = time.perf_counter()
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return opened

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *_: object) -> None:
        self.open()
        os.close(self._descriptor)
