"""The steps by which an overdue run is stopped."""

import pytest

from tasklet_container.core.deadlines import StopOrder
from tasklet_container.model.jobs import Outcome


@pytest.mark.parametrize(("has_process", "given_up_at"), [(False, 6), (True, 15)])
def test_a_host_gets_longer_to_kill_processes_than_a_thread_gets_to_unwind(has_process, given_up_at):
    order = StopOrder(Outcome.HUNG, "too slow", has_process)
    order.force(0, grace=5, needs_answer=True)
    order.answered(0, None, blocks_loop=False)
    assert [order.next_step(4.9), order.next_step(5)] == [None, "raise"]
    order.answered(5, None, blocks_loop=False)
    assert [order.next_step(given_up_at - 0.1), order.next_step(given_up_at)] == [None, "abandon"]
