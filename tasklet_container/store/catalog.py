"""The writer's copy of what rarely changes: lanes, queues, listeners, tokens and operators' controls."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

import msgspec

from ..model.encoding import exact_decoder
from ..model.tasklets import ScheduleSpec, Tasklet
from ..model.tokens import Token
from .database import Database, Row
from .schema import IN_FORCE

#: `overlap` is a schedule that allows it; `pinned` is start-up, stop and service jobs.
Origin = Literal["demand", "schedule", "overlap", "queue", "actor", "pinned"]
#: A profile and a tasklet's name.
TaskletKey = tuple[str, str]
SecretPath = tuple[str | None, ...]


class Lane(NamedTuple):
    profile: str
    tasklet: str
    origin: Origin
    queue: str = ""
    topic: str = ""

    @property
    def is_scheduled(self) -> bool:
        return self.origin in ("schedule", "overlap")


class Control(NamedTuple):
    suspended: bool = False
    schedules: tuple[ScheduleSpec, ...] | None = None
    #: How often a restart of the service was asked for. Each node restarts it when this changes.
    restarts: int = 0


class TaskletVersion(NamedTuple):
    tasklet: Tasklet
    #: The nodes that have it, or had it last.
    owners: set[int]


class Catalog:
    def __init__(self) -> None:
        self.epoch = -1
        self.lanes: dict[int, Lane] = {}
        self.lane_ids: dict[Lane, int] = {}
        self.by_tasklet: dict[TaskletKey, list[int]] = defaultdict(list)
        #: How many topics each queue has.
        self.topics: Counter[str] = Counter()
        self._newest_lane = 0
        #: Every queue, and whether it is suspended.
        self.queues: dict[str, bool] = {}
        self.listeners: dict[str, list[tuple[str, Tasklet]]] = {}
        #: For each queue that tasklets read, the profiles of those tasklets.
        self.queue_readers: dict[str, set[str]] = {}
        #: For each queue, the paths to the parts of a payload that any of its readers takes as secrets.
        self.payload_secrets: dict[str, set[SecretPath]] = {}
        #: For each tasklet that has several versions in force, as during a deploy: those, newest first.
        self.versions: dict[TaskletKey, list[TaskletVersion]] = {}
        #: By the hashes of their texts.
        self.tokens: dict[str, Token] = {}
        self.controls: dict[TaskletKey, Control] = {}

    def refresh(self, db: Database, epoch: int) -> bool:
        """True if lanes have been freed or renamed since the last time."""
        if were_freed := bool(self.lanes) and db.value("SELECT lanes_freed FROM meta") > self.epoch:
            self._replace_lanes(db.run("SELECT * FROM lanes ORDER BY id"))
        for lane_id, *fields in db.run("SELECT * FROM lanes WHERE id > ? ORDER BY id", self._newest_lane):
            self.add_lane(lane_id, Lane(*fields))
        self.queues = {name: bool(flag) for name, flag in db.run("SELECT * FROM queues")}
        self.controls = {
            (profile, tasklet): Control(
                bool(suspended), specs and exact_decoder(tuple[ScheduleSpec, ...])(specs), restarts
            )
            for profile, tasklet, suspended, specs, restarts in db.run("SELECT * FROM controls")
        }
        self.tokens = {
            hash: msgspec.json.decode(stored, type=Token)
            for hash, stored in db.run("SELECT hash, description FROM tokens")
        }
        self._read_listeners(db)
        self.versions = _mixed_versions(db)
        self.epoch = epoch  # It comes last, so that a refresh which is cut short is repeated.
        return were_freed

    def _read_listeners(self, db: Database) -> None:
        """An event makes one job for a tasklet, for the newest of its versions that handles the event."""
        handlers: dict[str, dict[TaskletKey, tuple[str, Tasklet]]] = defaultdict(dict)
        readers: dict[str, set[str]] = defaultdict(set)
        secrets: dict[str, set[SecretPath]] = defaultdict(set)
        for _, profile, name, stored in db.run(
            "SELECT DISTINCT version, profile, name, description FROM tasklets"
            f" WHERE listens = 1 AND {IN_FORCE} ORDER BY version"
        ):
            tasklet = msgspec.json.decode(stored, type=Tasklet)
            for event in tasklet.events:
                handlers[event][profile, name] = profile, tasklet
            for binding in tasklet.queues:
                readers[binding.queue].add(profile)
                secrets[binding.queue].update(*(first.secrets for first in tasklet.parameters[:1]))
        self.listeners = {event: [each[key] for key in sorted(each)] for event, each in handlers.items()}
        self.queue_readers, self.payload_secrets = dict(readers), dict(secrets)

    def _replace_lanes(self, rows: list[Row]) -> None:
        """The tables are replaced and not edited, as the event loop may be reading them."""
        left = Catalog()
        for lane_id, *fields in rows:
            left.add_lane(lane_id, Lane(*fields))
        self._newest_lane = left._newest_lane
        self.lanes, self.lane_ids = left.lanes, left.lane_ids
        self.by_tasklet, self.topics = left.by_tasklet, left.topics

    def is_suspended(self, key: TaskletKey) -> bool:
        return key in self.controls and self.controls[key].suspended

    def add_lane(self, lane_id: int, lane: Lane) -> None:
        self.lanes[lane_id], self.lane_ids[lane] = lane, lane_id
        self.by_tasklet[lane.profile, lane.tasklet].append(lane_id)
        self._newest_lane = lane_id
        if lane.topic and not lane.tasklet:
            self.topics[lane.queue] += 1


def _mixed_versions(db: Database) -> dict[TaskletKey, list[TaskletVersion]]:
    if not db.value("SELECT (SELECT min(owner) FROM tasklets) < (SELECT max(owner) FROM tasklets)"):
        return {}  # One node has stored them all, which the index tells at once.
    found: dict[TaskletKey, dict[int, TaskletVersion]] = defaultdict(dict)
    for profile, name, version, owner, stored in db.run(
        f"SELECT profile, name, version, owner, description FROM tasklets WHERE {IN_FORCE}"
        f" AND (profile, name) IN (SELECT profile, name FROM tasklets WHERE {IN_FORCE}"
        " GROUP BY profile, name HAVING min(version) < max(version)) ORDER BY version DESC"
    ):
        if version not in (versions := found[profile, name]):
            versions[version] = TaskletVersion(msgspec.json.decode(stored, type=Tasklet), set())
        versions[version].owners.add(owner)
    return {key: list(versions.values()) for key, versions in found.items()}
