"""Whose output is it? Everything that the host patches is in this file.

`print` and `logging` go to the current run's log. Threads, executors' tasks and subprocesses belong to
the run that started them. What is left goes to the host's own stderr, which is the plugin's log.
"""

import io
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any

from ..model.context import current_run
from ..model.environment import JOB_VARIABLE
from .children import Children


class _Bytes(io.RawIOBase):
    def __init__(self, stream: "_Stream") -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(str(data, errors="replace"))
        return len(data)

    def fileno(self) -> int:
        return self._stream.fileno()

    def close(self) -> None:
        pass


class _Stream(io.TextIOBase):
    encoding, errors, line_buffering = "utf-8", "replace", True

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.buffer = descriptor, _Bytes(self)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if (run := current_run.get()) is None:
            os.write(self._descriptor, text.encode(errors="replace"))
        else:
            run.write(text)
        return len(text)

    def fileno(self) -> int:
        return self._descriptor

    def reconfigure(self, **_: Any) -> None:
        pass

    def close(self) -> None:
        pass


class _Handler(logging.StreamHandler[_Stream]):
    def handle(self, record: logging.LogRecord) -> bool:
        """Takes no lock, since a forced stop could leak it."""
        self.emit(record)
        return True

    def flush(self) -> None:
        pass


def _as_run(run: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current_run.set(run)
    try:
        return function(*args, **kwargs)
    finally:
        current_run.reset(token)


def install() -> None:
    sys.stdout, sys.stderr = _Stream(1), _Stream(2)
    logging.root.setLevel(logging.INFO)
    start, submit, open_process = threading.Thread.start, ThreadPoolExecutor.submit, subprocess.Popen.__init__

    @wraps(start)
    def start_in_run(self: threading.Thread) -> None:
        if (run := current_run.get()) is not None:
            self.run = partial(_as_run, run, self.run)  # type: ignore[method-assign]
        start(self)

    def submit_in_run(self: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, _as_run, current_run.get(), function, *args, **kwargs)

    @wraps(open_process)
    def open_in_run(self: Any, *args: Any, **kwargs: Any) -> None:
        run = current_run.get()
        if run is None or run.over:
            open_process(self, *args, **kwargs)
            return
        children = run.children or run.__dict__.setdefault("children", Children(run.job_id, run.write))
        for position, name in ((4, "stdout"), (5, "stderr")):
            if len(args) <= position and isinstance(kwargs.get(name), _Stream | None):
                kwargs[name] = children.pipe()
        if len(args) <= 10 and kwargs.get("env") is None:
            kwargs["env"] = {**os.environ, JOB_VARIABLE: str(run.job_id)}
        open_process(self, *args, **kwargs)
        children.add(self)

    def system(command: Any) -> int:
        code = subprocess.call(command, shell=True)
        return code << 8 if code >= 0 else -code

    threading.Thread.start = start_in_run  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_in_run  # type: ignore[method-assign, assignment]
    subprocess.Popen.__init__ = open_in_run  # type: ignore[method-assign]
    os.system = system
    os.register_at_fork(after_in_child=lambda: current_run.set(None))


def catch_logging() -> None:
    """After the import, so that a plugin's own `logging.basicConfig` has its usual effect."""
    if not any(isinstance(getattr(handler, "stream", None), _Stream) for handler in logging.root.handlers):
        handler = _Handler(_Stream(2))
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        logging.root.addHandler(handler)
