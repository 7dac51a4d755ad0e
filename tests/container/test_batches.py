"""A batch is prepared in the same way, whether it is a tasklet's, a queue's or a flow's."""

import asyncio

import pytest

from tests.support.sandboxes import sandbox_of  # noqa: F401

# ruff: noqa: F811

WORK = """
    @tasklet
    def echo(n: int):
        return n

    @tasklet
    def spread(size: int, flow: Flow):
        flow.map(echo, [(n,) for n in range(size)])
"""
WAYS = {
    "tasklet": lambda box, size: box.tasklet("echo").submit_many([(n,) for n in range(size)]),
    "queue": lambda box, size: box.queue("numbers", create=True).add_many(range(size)),
    "flow": lambda box, size: box.call("spread", size),
}


@pytest.mark.parametrize("way", WAYS)
def test_only_a_large_batch_takes_a_thread_and_each_waits_for_the_archive(sandbox_of, monkeypatch, way):
    box, threads, to_thread = sandbox_of(WORK), [], asyncio.to_thread
    monkeypatch.setattr(asyncio, "to_thread", lambda *call: threads.append(call) or to_thread(*call))
    began = box.now
    WAYS[way](box, 2)
    assert not threads and box.now == began

    box._driver.node.parts.archive_is_behind_until = began.timestamp() + 10
    WAYS[way](box, 200)
    assert len(threads) == 1 and (box.now - began).total_seconds() == pytest.approx(0.02, abs=0.001)
