"""What hosts have reported, and the store has yet to hear."""

from __future__ import annotations

from msgspec import Struct

from ..model.flows import StepWrite
from ..model.jobs import Ending
from ..model.messages import Beat, LogChunk
from ..store.rates import Settlement

#: While the store is away, output beyond this many bytes is left out of the logs.
MOST_UNRECORDED = 64 << 20


class LastWords(Struct):
    """The end of a run's log, written by the container because the run's host has died."""

    job: int
    claim: int
    text: str


class Reports(Struct):
    endings: list[Ending] = []
    logs: list[LogChunk] = []
    #: The latest progress of each job.
    beats: dict[int, Beat] = {}
    last_words: list[LastWords] = []
    steps: list[StepWrite] = []
    settlements: list[Settlement] = []
    log_size: int = 0

    def add_output(self, chunks: list[LogChunk], beats: list[Beat]) -> None:
        if chunks and self.log_size < MOST_UNRECORDED:
            self.log_size += sum(len(chunk.data) for chunk in chunks)
            self.logs += chunks
        for beat in beats:
            self.beats[beat.job] = beat

    def absorb(self, later: Reports) -> None:
        self.add_output(later.logs, list(later.beats.values()))
        self.endings += later.endings
        self.last_words += later.last_words
        self.steps += later.steps
        self.settlements += later.settlements
