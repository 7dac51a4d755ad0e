from datetime import UTC, datetime

from tasklet_container.model.specs import make_spec
from tasklet_container.schedules.schedule import Schedule


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


NOW = at("2027-01-04 00:00")  # A Monday.


def build(when, calendars=None, **options):
    return Schedule(make_spec(when, **options), "UTC", calendars or {}, NOW)


def slots(schedule, since, count):
    """Up to `count` slots of a schedule first seen at `since`."""
    found, slot = [], since
    while len(found) < count and (slot := schedule.next_after(slot, since)) is not None:
        found.append(slot)
    return found


def assert_slots(schedule, since, expected, then_ends=False):
    """Instants are written in UTC, and `expected` is a comma-separated list of them."""
    wanted = [datetime.fromisoformat(text) for text in expected.split(", ") if text]
    found = slots(schedule, at(since), len(wanted) + then_ends)
    assert [datetime.fromtimestamp(slot, UTC).replace(tzinfo=None) for slot in found] == wanted
