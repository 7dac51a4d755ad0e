"""When a service that has ended is started again."""

from ..model.jobs import Ending, Outcome
from ..model.policy import backoff
from ..model.tasklets import Tasklet

FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 300.0
#: After running this long, a service is taken to have recovered.
STEADY = 60.0
#: A service is flapping once it has ended this often in a row without recovering.
FLAPS_AFTER = 3
_CAUSES = {Outcome.UNSTARTED: "it could not be started", Outcome.DEFERRED: "it deferred itself"}


class Restarts:
    """Counts one service's failures in a row."""

    def __init__(self) -> None:
        self.failures = 0

    def delay_after(self, ending: Ending, lasted: float) -> float:
        earlier = 0 if lasted > STEADY else self.failures
        self.failures = earlier + 1
        return ending.delay or backoff(FIRST_BACKOFF, earlier, longest=LONGEST_BACKOFF)


def starts_again(tasklet: Tasklet, ending: Ending) -> bool:
    """Whether the service's `restart` rule asks for another run."""
    if tasklet.restart == "always" or ending.outcome is Outcome.UNSTARTED:
        return True
    return tasklet.restart == "failure" and ending.outcome is not Outcome.SUCCEEDED


def cause_of(ending: Ending) -> str:
    return ending.error.message if ending.error else _CAUSES.get(ending.outcome, "it returned")
