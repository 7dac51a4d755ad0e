"""The run on whose behalf the current code is working, if any."""

from contextvars import ContextVar
from typing import Any

current_run: ContextVar[Any] = ContextVar("current_run", default=None)
