"""A run's log on its way to the store: masked, cut into chunks and bounded."""

from codecs import getincrementaldecoder
from collections import deque
from functools import partial

from ..model.secrets import Masker

_CHUNK = 8192
_LONGEST_HELD, _LONGEST_WITH_SECRET = 1000, 100_000
#: Past the limit only the end of the log is kept, so it is sent seldom.
_TAIL_EVERY = 5.0
#: With this many characters not yet drained, a run that writes more has to wait.
MOST_UNDRAINED = 4 << 20
#: Makes a decoder for output that comes in pieces, which may end in the middle of a character.
text_decoder = partial(getincrementaldecoder("utf-8"), "replace")


class LogBuffer:
    """Any thread may append to `written`, with no lock that a forced stop could leak. One thread drains."""

    def __init__(self, limit: int, position: int = 0) -> None:
        self.written: deque[str] = deque()
        #: Roughly how many characters are in `written`, as threads do not take turns to count.
        self.undrained = 0
        self._limit = limit
        self._position = position
        self._held = ""
        self._tail: deque[tuple[int, bytes]] = deque()
        self._tail_sent = 0.0

    @property
    def held_back(self) -> int | None:
        """How many drained bytes wait for the end of their line. None while a tail waits to be sent."""
        return None if self._tail else len(self._held.encode(errors="replace"))

    def drain(self, masker: Masker, now: float, last: bool) -> list[tuple[int, bytes]]:
        """Chunks to store, each with its position. A gap between positions is what was left out."""
        self.undrained = 0
        fresh = "".join([self.written.popleft() for _ in range(len(self.written))])
        text, self._held = self._held + fresh, ""
        # A line that is still being written waits one turn, so that no secret is cut in two.
        # If it ends with what may be the start of a secret, it waits for the rest however long that takes.
        line = "" if last else text[text.rfind("\n") + 1 :]
        if line and ((fresh and len(line) < _LONGEST_HELD) or masker.may_be_cut(line)):
            self._held = line[-_LONGEST_WITH_SECRET:]
            text = text[: -len(self._held)]
        text = masker.text(text)
        chunks: list[tuple[int, bytes]] = []
        size = max(min(_CHUNK, self._limit // 16), 1)
        for at in range(0, len(text), size):
            data = text[at : at + size].encode(errors="replace")
            (chunks if self._position < self._limit else self._tail).append((self._position, data))
            self._position += len(data)
        while self._tail and self._tail[0][0] < self._position - self._limit // 2:
            self._tail.popleft()
        if self._tail and (last or now - self._tail_sent > _TAIL_EVERY):
            chunks += self._tail
            self._tail.clear()
            self._tail_sent = now
        return chunks
