"""Any text gives a result or `InvalidInput`."""

import random
from contextlib import suppress

import pytest

from tasklet_container.model.durations import LONGEST, to_bytes, to_rate, to_seconds
from tasklet_container.model.errors import InvalidInput
from tasklet_container.model.text import format_duration
from tasklet_container.schedules.cursor import advance, start_cursor
from tests.schedules.support import NOW, build

PIECES = [
    *"0123456789*?/,-#:.@ LWTZ+smhdw\n\0\x1b\ud800²٣ß",
    *("31", "60", "99999", "9" * 5000, "MON", "feb", "L-", "*/", " * ", "nan", "1e9", "../", " at "),
]
WHENS = [
    *("*/5 1-3 * * mon-fri", "0 0 13 * 5", "0 0 12 ? * 6#3", "0 0 9 15W 2 ? 2028-2030", "1 2 3 L-3 * ?"),
    *("0/5 * 22-2 ? jan,jul 6L", "0 0 L,LW,3 */2 1#2,5L", "@daily", "1h30m", "0.5s", "2d at 10:00"),
    *("3h at :30", "1w on monday", "2027-03-01 09:00", "2999-12-31T23:59:59-23:00", "1970-01-01"),
]
OPTIONS = {
    "tz": ["Europe/Berlin", "Pacific/Apia", "Etc/GMT+12", "Europe"],
    "between": ["08:00-18:00", "23:59-00:00"],
    "working_day": ["any", "-1", "23"],
    "calendar": ["default"],
    "start": ["1970-01-01", "2027-03-28 02:30"],
    "until": ["2999-12-31", "2027-06-01T00:00Z"],
    "times": ["2"],
    "missed": ["all", "skip"],
}


def mutate(rng, text):
    for _ in range(rng.choice([0, 0, 1, 1, 2, 4])):
        place = rng.randint(0, len(text))
        text = text[:place] + rng.choice(PIECES) * (rng.random() < 0.8) + text[place + rng.randint(0, 2) :]
    return text


@pytest.mark.parametrize("seed", range(4))
def test_any_schedule_text_works_or_is_refused(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(1500):
        options = {name: mutate(rng, rng.choice(OPTIONS[name])) for name in OPTIONS if rng.random() < 0.08}
        try:
            schedule = build(mutate(rng, rng.choice(WHENS)), **options)
        except InvalidInput as error:
            assert str(error).isprintable() and len(str(error)) < 1000
            continue
        accepted += 1
        assert schedule.words.isprintable()
        t = rng.choice([0, NOW, NOW, 4e9, 3e11])
        slot = schedule.next_after(t, NOW)
        assert slot is None or slot > t
        step = advance(schedule, start_cursor(NOW), NOW + 3600, False, False)
        assert all(NOW < slot <= NOW + 3600 for slot in step.slots)
    assert accepted > 300


def test_any_duration_rate_or_size_is_read_or_refused():
    rng = random.Random(1)
    for _ in range(10_000):
        text = mutate(rng, rng.choice(["1h30m", "5 minutes", ".5", "1 day, 2 hours", "60/m", "5/10s", "2GB"]))
        with suppress(InvalidInput):
            assert 0 <= to_seconds(text) <= LONGEST
        with suppress(InvalidInput):
            assert min(to_rate(text)) > 0
        with suppress(InvalidInput):
            assert to_bytes(text) >= 0


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, 10**400, True, None, "1s" * 49 + "!"])
def test_an_impossible_duration_is_refused(value):
    with pytest.raises(InvalidInput):
        to_seconds(value)


def test_a_formatted_duration_reads_back_closely():
    rng = random.Random(2)
    for _ in range(2000):
        seconds = 10 ** rng.uniform(-3, 9)
        assert to_seconds(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
