"""What huey's consumer imports. It stays light, because its start-up and its memory are measured."""

import json
import os
from typing import Any

import huey as library


def noop(n: int) -> int:
    return n


def build(kind: str, options: dict[str, Any]) -> tuple[Any, Any]:
    """The queue, and its one task."""
    queue = getattr(library, kind)(**options)
    return queue, queue.task()(noop)


if storage := os.environ.get("BENCH_HUEY"):
    huey, _ = build(*json.loads(storage))
    if gate := os.environ.get("BENCH_GATE"):
        from ..gate import wait_at

        huey.on_startup("gate")(lambda: wait_at(gate))
