"""A request that is sent twice takes effect once, whichever rounds the two fall into."""

import json
from contextlib import ExitStack

import psycopg
import pytest

from tasklet_container.store.postgres import WRITERS_LOCK
from tests.cluster.nodes import prepare, start_together
from tests.host.support import plugin
from tests.support.rig import until
from tests.support.wire import Wire


def submits(senders, number=1):
    """One for each sender, which is also the request's id."""
    params = {"tasklet": "pid", "number": number}
    requests = ({"id": each, "method": "submit", "params": params | {"sender": each}} for each in senders)
    return b"".join(json.dumps(request).encode() + b"\n" for request in requests)


def answers(wire, count):
    return {(reply["id"], reply["result"]["id"]) for reply in (wire.reply() for _ in range(count))}


@pytest.mark.parametrize("crowd", [0, 700])
def test_resends_are_found_among_other_requests(rig, crowd):
    plugin(rig.without_built_ins())
    client = rig.start()
    others = [f"other {n}" for n in range(crowd)]
    with Wire(rig) as wire:
        wire.sendall(submits(["earlier"]))
        earlier = answers(wire, 1)
        wire.sendall(submits(["twice", "twice", *others, "earlier"]))
        later = answers(wire, crowd + 3)
    assert earlier <= later
    assert len(later) == len({job for _, job in later}) == len(client.jobs(limit=None)) == crowd + 2


def test_a_request_that_its_senders_next_one_has_overtaken_is_refused(rig):
    """So a node that was frozen with a request does not repeat what another node has done meanwhile."""
    plugin(rig.without_built_ins())
    client = rig.start()
    with Wire(rig) as wire:
        first, second, late = (wire.ask(submits(["moved"], number)) for number in (1, 2, 1))
        assert "Request 1 is out of date" in late["error"]["message"]
        assert wire.ask(submits(["moved"], 2)) == second != first
        wire.sendall(submits(["moved"], 4) + submits(["moved"], 3))
        assert ["error" in reply for reply in (wire.reply(), wire.reply())].count(True) == 1
    assert len(client.jobs()) == 3


def test_requests_that_join_a_waiting_round_are_checked_for_resends_too(make_rig, postgres):
    database = postgres.new_database()
    nodes = [prepare(make_rig(database), "@tasklet\ndef pid(): pass") for _ in range(2)]
    client, _ = start_together(nodes)
    with ExitStack() as stack:
        here, there = (stack.enter_context(Wire(node)) for node in nodes)
        there.sendall(submits(["moved"]))
        moved = answers(there, 1)
        nodes[1].process.kill()  # It is still on record as a node, and asks for no more turns.
        with psycopg.connect(database) as holder:
            holder.execute("SELECT pg_advisory_xact_lock(%s)", [WRITERS_LOCK])
            here.sendall(submits(["first"]))
            until(lambda: holder.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            here.sendall(submits(["late", "moved", "first"]))
            client.request("ping")
        found = answers(here, 4)
    assert moved <= found and len(found) == len(client.jobs()) == 3


def test_a_sender_that_the_store_cannot_hold_is_refused_alone(rig):
    plugin(rig.without_built_ins())
    rig.start()
    with Wire(rig) as wire:
        wire.sendall(submits(["nul\0", "plain"]))
        replies = {reply["id"]: reply for reply in (wire.reply(), wire.reply())}
    assert "NUL" in replies["nul\0"]["error"]["message"] and replies["plain"]["result"]["id"]
