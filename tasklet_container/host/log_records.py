"""`logging` in a host: each record reaches its run's log once, however the plugin configures its handlers.

The host puts no handler on the root logger, where it would turn `basicConfig` off and `dictConfig` would
remove it.
"""

import logging
import os
import sys
from functools import wraps
from typing import Any

from ..model.context import current_run
from . import streams

_call_handlers, _basic_config = logging.Logger.callHandlers, logging.basicConfig
_format = logging.Formatter().format
_configured_at_import = False


def install() -> None:
    logging.root.setLevel(logging.INFO)
    logging.Logger.callHandlers = _handle_and_log  # type: ignore[method-assign]
    logging.basicConfig = _configure


def set_baseline() -> None:
    global _configured_at_import
    _configured_at_import = bool(logging.root.handlers)


def _handle_and_log(self: logging.Logger, record: logging.LogRecord) -> None:
    if not _reaches_root(self) or (logging.root.handlers and _root_has_console()):
        _call_handlers(self, record)
        return
    if self.hasHandlers():
        streams.has_written.set(False)
        _call_handlers(self, record)
        if streams.has_written.get():
            return
    try:  # No handler does this, since a forced stop could leak its lock.
        streams.STDERR.write(f"{record.levelname} {_format(record)}\n")
    except Exception:
        logging.Handler().handleError(record)


def _reaches_root(logger: logging.Logger) -> bool:
    while logger.propagate and logger.parent:
        logger = logger.parent
    return logger is logging.root


def _root_has_console() -> bool:
    """The level and the format of such a handler decide what a run's log gets."""
    return any(streams.is_standard(getattr(handler, "stream", None)) for handler in logging.root.handlers)


@wraps(_basic_config)
def _configure(**options: Any) -> None:
    # `logging.info` calls this where the root has no handler. That would turn off a later run's own call.
    if sys._getframe(1).f_globals is vars(logging):
        return
    # As a script of its own, the run would get its file, whatever an earlier run had configured.
    if current_run.get() and not _configured_at_import and (file := options.get("filename")):
        files = [getattr(handler, "baseFilename", None) for handler in logging.root.handlers]
        options.setdefault("force", os.path.abspath(file) not in files)
    _basic_config(**options)
