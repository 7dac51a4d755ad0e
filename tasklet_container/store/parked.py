"""The ready topics of a queue that claims need not look at yet. See `topics.py`."""

from heapq import heappop, heappush

#: The priority and id of a lane's first ready job, and the lane.
Head = tuple[int, int, int]


class ParkedLanes(dict[int, Head]):
    """Each lane's head as it was parked. That job may be gone by now, but none has come before it."""

    def __init__(self) -> None:
        #: It also holds the heads of lanes that have left, until `take` meets them or they are the majority.
        self._heap: list[Head] = []

    def park(self, head: Head) -> None:
        if len(self._heap) > 2 * len(self):
            self._heap = sorted(self.values())
        self[head[2]] = head
        heappush(self._heap, head)

    def take(self, most: int, before: Head | None = None) -> set[int]:
        """Remove the first lanes, as far as they may go before that head."""
        lanes: set[int] = set()
        while self._heap and len(lanes) < most and (before is None or self._heap[0] < before):
            head = heappop(self._heap)
            if self.get(lane := head[2]) == head:
                del self[lane]
                lanes.add(lane)
        return lanes
