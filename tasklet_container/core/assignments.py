"""Claimed jobs on their way to a host, and while they are in it."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ..model.jobs import ClaimedRun, Ending
from ..model.messages import Beat
from ..model.tasklets import Way
from .deadlines import StopOrder
from .tasklets import LoadedTasklet, PluginKey, PoolKey

#: Why a job belongs to one host alone.
Purpose = Literal["start-up", "service", "boot", "stop"]


class Assignment(Struct, eq=False):
    """Runs that a host does one after another, in one slot of a pool. `Runs` owns it."""

    plugin: PluginKey
    pool: PoolKey | None
    #: The life of this node that claimed the jobs.
    owner: int
    way: Way = "thread"
    runs: list[ClaimedRun] = []
    #: For each lane of its runs: the tasklet, and whether the arguments are a queue's payload.
    lanes: dict[int, tuple[LoadedTasklet, bool]] = {}
    #: Its job has been in a crash, and must run where another crash can be nobody else's.
    is_suspect: bool = False
    #: It was claimed ahead, and so may have to wait for a slot.
    is_ahead: bool = False
    actor: str | None = None
    #: Tells this actor from an earlier one with the same id.
    actor_life: int = 0
    purpose: Purpose | None = None
    #: A start-up that the plugin's other jobs, or the actor's, wait for.
    holds_up_jobs: bool = False
    on_end: Callable[[Ending], None] | None = None
    #: The number under which its starts are held in its tasklet's rate, if it is a batch.
    reservation: int = 0

    id: int = 0
    #: The id of its host, or zero until it has one.
    host: int = 0
    #: When it was sent to its host or, until then, claimed. On the monotonic clock.
    given_at: float = 0.0
    #: Its job was cancelled before it had a host.
    is_cancelled: bool = False
    #: How many waits for other jobs its current run is in. Meanwhile it holds no slot.
    waits: int = 0
    has_resumed: bool = False
    #: How many of its runs are over, and how many of those came back without having started.
    ended: int = 0
    unstarted: int = 0

    @property
    def in_line(self) -> int:
        """How many of its jobs wait behind the current one."""
        return max(len(self.runs) - self.ended - 1, 0)

    @property
    def limited_batch(self) -> LoadedTasklet | None:
        """The tasklet of its runs, if they are several and have a limit. Those share it with no other."""
        if len(self.runs) > 1 and (loaded := self.lanes[self.runs[0].lane][0]).is_limited:
            return loaded
        return None

    def add(self, loaded: LoadedTasklet, runs: list[ClaimedRun], from_queue: bool = False) -> None:
        """The runs are of one lane."""
        self.runs += runs
        self.lanes[runs[0].lane] = loaded, from_queue


class Run(Struct, eq=False, gc=False):
    """A claimed run in a host, from when it is sent until its ending is reported. It may not have started."""

    claimed: ClaimedRun
    loaded: LoadedTasklet
    assignment: Assignment
    beat: Beat | None = None
    stop: StopOrder | None = None
    #: Why it has been reported as slow. That is empty once it moves again.
    flag: str | None = None

    @property
    def job(self) -> int:
        return self.claimed.job

    @property
    def is_abandoned(self) -> bool:
        return bool(self.stop and self.stop.abandoned_at)
