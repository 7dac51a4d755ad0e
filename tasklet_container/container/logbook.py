"""The container's log: a rotating file, the terminal, and the latest lines for clients."""

import asyncio
import logging
import sys
import threading
from collections import deque
from queue import SimpleQueue
from time import localtime, monotonic, strftime

from msgspec import json

from ..config.container import LogSettings
from ..model.jobs import iso
from ..model.replies import LogLine
from ..model.secrets import mask_text
from ..model.text import harmless
from .tasks import Pulse, call_back, started

FILE_SIZE, OLDER_FILES = 10 << 20, 3
LINES_KEPT = 2000
LONGEST_LINE = 2000
#: Lines a second from one plugin. Runs' own logs are stored whole, whatever is left out here.
PLUGIN_RATE = 200
_USUAL = LogSettings()


class Logbook(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[LogLine] = deque(maxlen=LINES_KEPT)
        #: The latest error that the container's own code did not expect, with its time.
        self.internal_error: str | None = None
        self.grew = Pulse()
        self._loop = asyncio.get_running_loop()
        self._count = 0
        #: These two are for the file and the terminal. Clients get every line.
        self._least_level, self._is_json = logging.INFO, False
        self._unwritten: SimpleQueue[str | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def open(self, path: str, echo: bool, settings: LogSettings = _USUAL) -> None:
        """A thread does the writing, so that a slow disk or terminal delays nothing."""
        self._least_level = logging.getLevelNamesMapping()[settings.level.upper()]
        self._is_json = settings.format == "json"
        self._thread = started(lambda: self._write(path, echo), "log")
        threading.excepthook = _log_end_of_thread

    def emit(self, record: logging.LogRecord) -> None:
        source = harmless(getattr(record, "source", "container"))
        at = strftime("%Y-%m-%d %H:%M:%S", localtime(record.created))
        if record.levelno >= logging.ERROR and record.exc_info:
            summary = mask_text(f"{record.getMessage()}: {record.exc_info[1]!r}")[:LONGEST_LINE]
            self.internal_error = f"{at} {harmless(summary)}"
        lines = [line[:LONGEST_LINE] for line in harmless(mask_text(self.format(record))).split("\n")]
        for text in lines:
            self._count += 1
            self.lines.append(
                {"number": self._count, "at": at, "level": record.levelname, "source": source, "text": text}
            )
        if record.levelno >= self._least_level and self._unwritten.qsize() < 10 * LINES_KEPT:
            if self._is_json:
                entry = {"time": iso(record.created), "level": record.levelname.lower(), "source": source}
                self._unwritten.put(json.encode(entry | {"message": "\n".join(lines)}).decode())
            else:
                self._unwritten.put("\n".join(f"{at} {record.levelname:<7} {source}: {it}" for it in lines))
        call_back(self._loop, self.grew.fire)

    def _write(self, path: str, echo: bool) -> None:
        outputs: list[logging.Handler] = []
        while (line := self._unwritten.get()) is not None:
            if not outputs:
                from logging.handlers import RotatingFileHandler

                outputs = [RotatingFileHandler(path, "a", FILE_SIZE, OLDER_FILES, "utf-8", delay=True)]
                outputs += [logging.StreamHandler(sys.stderr)] if echo else []
            for output in outputs:
                output.emit(logging.makeLogRecord({"msg": line}))

    def close(self) -> None:
        if self._thread:
            self._unwritten.put(None)
            self._thread.join(1)


def _log_end_of_thread(end: threading.ExceptHookArgs) -> None:
    """Python would only write to stderr, which nobody reads in a daemon."""
    name = end.thread.name if end.thread else "unknown"
    logging.getLogger("container").error("Internal error in the thread %r", name, exc_info=end.exc_value)


class PluginLog(logging.LoggerAdapter[logging.Logger]):
    """The lines of one plugin or profile. What its code causes is rationed."""

    def __init__(self, source: str) -> None:
        super().__init__(logging.getLogger("container"), {"source": source})
        self._second, self._left, self._dropped = 0, PLUGIN_RATE, False

    def has_room(self) -> bool:
        if (second := int(monotonic())) != self._second:
            self._second, self._left, self._dropped = second, PLUGIN_RATE, False
        if self._left <= 0 and not self._dropped:
            self._dropped = True
            self.warning("(too many lines: some are left out here, but runs' own logs are whole)")
        return self._left > 0

    def rationed(self, level: int, prefix: str, text: str) -> None:
        for line in text.splitlines():
            if not self.has_room():
                return
            self._left -= 1
            self.log(level, "%s%s", prefix, line)
