"""Errors that a run meets only because it shares a process, and what to do about them."""

import threading

#: By a part of the error's type name or message.
_NEEDS = {
    "only works in main thread": "Signal handlers need the main thread",
    "SQLite objects created in a thread": "A SQLite connection works only in the thread that made it",
    "ReactorNotRestartable": "Twisted's reactor can run only once in a process",
    "ReactorAlreadyRunning": "Twisted's reactor can run only once in a process",
}
_MOST_CAUSES = 10


def with_isolation_hint(text: str, error: BaseException) -> str:
    """The error's text, with advice where `isolated=True` would cure the error or one of its causes."""
    if threading.current_thread() is threading.main_thread():
        return text
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            break
        words = " ".join([type(cause).__name__, *(part for part in cause.args[:1] if isinstance(part, str))])
        for sign, need in _NEEDS.items():
            if sign in words:
                return (
                    f"{text.rstrip('.')}. {need}: with @tasklet(isolated=True), "
                    "each run has the main thread of a process of its own"
                )
        cause = cause.__cause__ or cause.__context__
    return text
