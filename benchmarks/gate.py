"""Holds workers back while their queue fills. Workers import this, so it stays light."""

import fcntl


def wait_at(path: str) -> None:
    """Leave one byte as a sign of arrival, then block until the harness gives up its lock."""
    with open(path, "ab", buffering=0) as gate:
        gate.write(b".")
        fcntl.flock(gate, fcntl.LOCK_SH)
