"""`sys.stdout` and `sys.stderr` in a host. They write to the current run's log, and a run that replaces
them, as `contextlib.redirect_stdout` does, replaces them only for itself.
"""

import gc
import io
import os
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any, TextIO

from ..model.context import current_run
from ..model.secrets import Secret, mask_text
from .output import text_decoder

#: Set by each write. Clear it before a call, to learn whether that call wrote.
has_written: ContextVar[bool] = ContextVar("has_written", default=True)


class _Bytes(io.BufferedIOBase):
    """It cannot be closed, because all runs share it and any wrapper closes it when it is collected."""

    mode = "wb"

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self._descriptor = f"<{name}>", descriptor
        self.raw = self

    def write(self, data: Any) -> int:
        has_written.set(True)
        data = memoryview(data).tobytes()
        if (run := current_run.get()) is None:
            if not Secret.outside_runs:
                return os.write(self._descriptor, data)
            # The container masks the secrets in its settings, but cannot know those in the plugin's code.
            os.write(self._descriptor, mask_text(data.decode(errors="replace")).encode())
            return len(data)
        # A character may be split between two writes.
        run.decoder = run.decoder or text_decoder()
        run.write(run.decoder.decode(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def detach(self) -> Any:
        return self

    def close(self) -> None:
        pass


class _Text(io.TextIOWrapper):
    """It holds nothing back, so no text can end up in another run's log. No run can close or change it."""

    mode = "w"

    def __init__(self, name: str, descriptor: int) -> None:
        super().__init__(
            _Bytes(name, descriptor), "utf-8", "replace", line_buffering=True, write_through=True
        )

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if (run := current_run.get()) is None:
            self.buffer.write(text.encode(errors="replace"))
        else:
            if not has_written.get():
                has_written.set(True)
            run.write(text)
        return len(text)

    def detach(self) -> Any:
        return self.buffer

    def reconfigure(self, **_: Any) -> None:
        pass

    def close(self) -> None:
        pass


STDOUT, STDERR = _Text("stdout", 1), _Text("stderr", 2)
#: The streams of code that belongs to no run.
_outside_runs: dict[str, Any] = {"stdout": STDOUT, "stderr": STDERR}
#: The streams that each run starts with.
_baseline = dict(_outside_runs)
#: Files that would close descriptor 1 or 2 if they were collected.
_kept_open: list[object] = []


def _current_streams() -> dict[str, Any]:
    run = current_run.get()
    return _outside_runs if run is None else run.streams or _baseline


class _Dispatcher:
    """`print` takes its stream straight from the dictionary of `sys`, so this object stands there."""

    def __init__(self, name: str) -> None:
        self._name = name

    def write(self, text: str) -> Any:
        stream = _current_streams()[self._name]
        return None if stream is None else stream.write(text)

    def __getattr__(self, attribute: str) -> Any:
        stream = _current_streams()[self._name]
        return getattr(STDOUT if stream is None else stream, attribute)


def _stream_property(name: str) -> property:
    def assign(_: ModuleType, stream: Any) -> None:
        if isinstance(stream, _Dispatcher):  # `mock.patch` puts back what it found in the dictionary.
            stream = _baseline[name]
        elif type(stream) is io.TextIOWrapper and is_standard(stream):
            stream = _in_place_of(stream)
        if (run := current_run.get()) is None:
            _outside_runs[name] = stream
        else:
            run.streams = _current_streams() | {name: stream}

    return property(lambda _: _current_streams()[name], assign)


def _in_place_of(wrapper: io.TextIOWrapper) -> _Text:
    """Scripts wrap their output anew to set its encoding or buffering, and a run's log needs neither."""
    wrapper.reconfigure(write_through=True)
    if getattr(getattr(wrapper.buffer, "raw", wrapper.buffer), "closefd", False):
        _kept_open.append(wrapper)
    return STDOUT if wrapper.fileno() == 1 else STDERR


class _Sys(ModuleType):
    stdout, stderr = _stream_property("stdout"), _stream_property("stderr")


def install() -> None:
    vars(sys).update(
        stdout=_Dispatcher("stdout"), stderr=_Dispatcher("stderr"), __stdout__=STDOUT, __stderr__=STDERR
    )
    sys.__class__ = _Sys


def set_baseline() -> None:
    """Runs start with the streams that the plugin's import left."""
    _baseline.update(_outside_runs)
    buffers = (STDOUT.buffer, STDERR.buffer)
    for holder in gc.get_referrers(*buffers):
        if type(holder) is io.TextIOWrapper:  # It would keep one run's text until another run wrote.
            holder.reconfigure(write_through=True)


def flush(run: Any) -> None:
    """Flush the streams that a run leaves in place, as the end of a script does."""
    for stream in run.streams.values():
        with suppress(Exception):
            stream.flush()


def use_descriptors() -> None:
    """For a forked child. It writes whole lines, so that they do not mix with those of its siblings."""
    if not isinstance(sys, _Sys):  # The parent is no host, as when the fork server makes one.
        return
    for name, stream in _current_streams().items():
        _outside_runs[name] = line_writer(stream) if type(stream) is _Text else stream


@cache
def line_writer(stream: _Text) -> TextIO:
    return open(stream.fileno(), "w", 1, "utf-8", "replace", closefd=False)


def is_standard(target: Any) -> bool:
    """Whether a file or a descriptor leads to the host's standard output or error."""
    try:
        return (target if isinstance(target, int) else target.fileno()) in (1, 2)
    except Exception:
        return False
