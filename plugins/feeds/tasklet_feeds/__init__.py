"""Polls RSS and Atom feeds, and emits a `feeds.entry` event for each new entry."""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

from tasklet_container import Abort, Monitor, hung_after, run_every, run_on_start, tasklet

from .fetching import Entry, FeedError, fetch

PREFIX = "feed:"
#: Entries that have left a feed are remembered for a while, as some feeds bring them back.
REMEMBERED = 500


@dataclass
class Settings:
    urls: list[str] = field(default_factory=list)
    timeout: timedelta = timedelta(seconds=20)

    def __post_init__(self) -> None:
        if not all(map(_is_web_address, self.urls)):
            raise ValueError("each of urls must start with http:// or https://")


class Cursor(TypedDict):
    """How far one feed has been read. Kept in `monitor.values`, so it outlasts reloads and restarts."""

    from_settings: bool
    title: str
    #: None until the first reading, which takes note of the entries and announces none.
    seen: list[str] | None
    #: Request headers that let the server answer "not modified".
    conditions: dict[str, str]
    changed_at: str | None
    error: str | None


@run_on_start
def load(settings: Settings, monitor: Monitor) -> int:
    """Follow the feeds in the settings, and drop those that have left them. Contacts nothing."""
    cursors = _cursors(monitor)
    for url, cursor in cursors.items():
        if cursor["from_settings"] and url not in settings.urls:
            del monitor.values[PREFIX + url]
    for url in settings.urls:
        if url not in cursors:
            monitor.values[PREFIX + url] = _new_cursor(from_settings=True)
    return len(_cursors(monitor))


@run_every(minutes=15)
@hung_after(minutes=2, without_progress=True)
@tasklet(lock="feeds")
def poll(settings: Settings, monitor: Monitor) -> int:
    """Read every feed, and return the number of new entries. One that fails is a warning."""
    count = 0
    for url, cursor in monitor.track(_cursors(monitor).items(), "Reading feeds"):
        try:
            count += _read(url, cursor, settings, monitor)
        except FeedError as error:
            monitor.warn(f"{url}: {error}")
            monitor.values[PREFIX + url] = {**cursor, "error": str(error)}
    return count


@hung_after(minutes=2)
@tasklet(lock="feeds")
def add(
    url: Annotated[str, "The address of an RSS or Atom feed"],
    backlog: Annotated[bool, "Also announce the entries that it has now"] = False,
    *,
    settings: Settings,
    monitor: Monitor,
) -> str:
    """Follow a feed, if it can be read, and return its title."""
    if not _is_web_address(url):
        raise Abort("url must start with http:// or https://")
    if PREFIX + url not in monitor.values:
        cursor = _new_cursor(from_settings=False)
        cursor["seen"] = [] if backlog else None
        try:
            _read(url, cursor, settings, monitor)
        except FeedError as error:
            raise Abort(f"{url}: {error}") from None
    return str(monitor.values[PREFIX + url]["title"])


@tasklet(lock="feeds")
def remove(url: str, settings: Settings, monitor: Monitor) -> None:
    """Stop following a feed."""
    if url in settings.urls:
        raise Abort(f"{url} is in the profile's settings; remove it there")
    if monitor.values.pop(PREFIX + url, None) is None:
        raise Abort(f"{url} is not followed; feeds.list shows those that are")


@tasklet(name="list")
def list_feeds(monitor: Monitor) -> list[dict[str, str | None]]:
    """List the feeds, with when each last had a new entry, and its error if the latest reading failed."""
    return [
        {"url": url, "title": cursor["title"], "changed_at": cursor["changed_at"], "error": cursor["error"]}
        for url, cursor in _cursors(monitor).items()
    ]


def _read(url: str, cursor: Cursor, settings: Settings, monitor: Monitor) -> int:
    feed = fetch(url, cursor["conditions"], settings.timeout.total_seconds())
    if feed is None:
        if cursor["error"]:
            monitor.values[PREFIX + url] = {**cursor, "error": None}
        return 0
    present = {_fingerprint(entry): entry for entry in feed.entries}
    seen = cursor["seen"]
    known = set(present if seen is None else seen)
    new = [entry for key, entry in present.items() if key not in known]
    # Announcing comes before saving: a crash between the two repeats an entry rather than losing it.
    for entry in reversed(new):
        monitor.container.emit("feeds.entry", {"feed": url, "feed_title": feed.title, **entry})
        monitor.status(entry["title"])
    departed = [key for key in seen or [] if key not in present]
    monitor.values[PREFIX + url] = Cursor(
        from_settings=cursor["from_settings"],
        title=feed.title,
        seen=[*present, *departed[:REMEMBERED]],
        conditions=feed.conditions,
        changed_at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}" if new else cursor["changed_at"],
        error=None,
    )
    return len(new)


def _cursors(monitor: Monitor) -> dict[str, Cursor]:
    return {
        key.removeprefix(PREFIX): value for key, value in monitor.values.items() if key.startswith(PREFIX)
    }


def _new_cursor(from_settings: bool) -> Cursor:
    return Cursor(
        from_settings=from_settings, title="", seen=None, conditions={}, changed_at=None, error=None
    )


def _fingerprint(entry: Entry) -> str:
    return hashlib.sha256((entry["id"] or entry["summary"]).encode()).hexdigest()[:16]


def _is_web_address(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))
