import random
import re
from datetime import date
from pathlib import Path

import msgspec
import pytest

from tasklet_container.config.container import ContainerSettings, WebSettings, load_container_settings
from tasklet_container.config.profile import load_profile_settings
from tasklet_container.model.errors import LoadError

CONTAINER = """\
store: postgresql://jobs@db.example.org/jobs
lease: 20s
timezone: Europe/Berlin
control: {port: 0}
web: {port: 8000, trigger_token: "0123", allowed_hosts: [jobs.example.org]}
keep: {succeeded: 1d, failed: 2 days, jobs: 1_000, archive: old}
queues: [emails]
calendars:
  default: {country: NO, weekend: [Friday, sat], holidays: [2027-12-24]}
limits:
  size: 1MB
  import: 2m
"""
PROFILE = """\
plugins: [feeds, "*"]
extensions: sentry
pools: {scheduled: 2, slow: 1}
processes: {feeds: 2}
max_memory: 500MB
reload: off
env: {API_KEY: abcd, LANG: C.UTF-8}
settings:
  token_refresh: &shared
    url: https://example.org
    auth: {password: abcdefgh}
  feeds: {<<: *shared}
tasklets:
  feeds.poll:
    schedule: [5m, {cron: "0 6 * * *", tz: UTC, kwargs: {a: [1]}}]
    hung_after: {after: 2m, grace: 1}
    rate: 60/m
    working_day: -1
"""


def test_a_home_needs_no_settings_files(home):
    assert load_container_settings(home) == ContainerSettings()
    assert load_profile_settings(home, "default", 100).plugins == ["*"]
    other = load_profile_settings(home, "work", 100)
    assert (other.plugins, other.pools) == ([], {"scheduled": 4, "on_demand": 8})


def test_container_settings_get_their_declared_types(read_container):
    settings = read_container(CONTAINER)
    assert (settings.lease, settings.timezone, settings.control.port) == (20, "Europe/Berlin", 0)
    assert settings.web == WebSettings(8000, "127.0.0.1", "0123", ["jobs.example.org"])
    assert msgspec.structs.astuple(settings.keep) == (86400, 172800, 1000, 5 << 30, "old")
    calendar = msgspec.structs.astuple(settings.calendars["default"])
    assert calendar == ("NO", None, ["fri", "sat"], [date(2027, 12, 24)])
    assert (settings.limits.size, settings.limits.import_time, settings.limits.stop) == (1 << 20, 120, 30)


def test_profile_settings_get_their_declared_types(read_profile):
    profile = read_profile(PROFILE)
    assert (profile.plugins, profile.extensions) == (["feeds", "*"], ["sentry"])
    assert profile.pools == {"scheduled": 2, "on_demand": 8, "slow": 1}
    assert (profile.max_memory, profile.reload, profile.autostart) == (500 << 20, False, True)
    assert profile.secrets == ["abcd", "abcdefgh"]
    assert profile.tasklets["feeds.poll"].line == 14


@pytest.mark.parametrize(
    ("content", "on"),
    [
        ("web:", True),
        ("web: {}", True),
        ("web: yes", True),
        ("web: off", False),
        ("web: no", False),
        ("#", False),
    ],
)
def test_naming_the_web_turns_it_on(read_container, content, on):
    assert read_container(content).web == (WebSettings() if on else None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("timezone: Europe/Berln", "did you mean 'Europe/Berlin'?"),
        ("timezone: ../x", "unknown time zone"),
        ("timezone: Europe", "unknown time zone"),
        ("lease: 0", "longer than zero"),
        ("lease: soon", "not a duration"),
        ("web: {port: 70000}", "at most 65535"),
        ("web: {trigger_token: ''}", "trigger_token must be text"),
        ("store: mysql://me:hunter22@db", "postgresql://"),
        ("calendars: {a: {country: XX}}", "country 'XX'"),
        ("calendars: {a: {country: DE, subdivision: ZZ}}", "BY"),
        ("calendars: {a: {subdivision: BY}}", "needs a country"),
        ("calendars: {a: {holidays: [01/02/2027]}}", "year-month-day"),
        ("calendars: {a: {weekend: [mon, tue, wed, thu, fri, sat, sun]}}", "no working day"),
    ],
)
def test_a_bad_container_setting_is_refused(read_container, content, cause):
    with pytest.raises(LoadError, match=f"^tasklets.yaml:2: .*{re.escape(cause)}") as raised:
        read_container(f"# Settings\n{content}")
    assert "hunter22" not in str(raised.value)


def test_the_reference_pages_examples_are_valid(read_container, read_profile, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "abcdef")
    monkeypatch.setenv("TRIGGER_TOKEN", "abcdef")
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    container, *profiles = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert read_container(container).web.trigger_token == "abcdef"
    assert profiles
    assert all(read_profile(example).tasklets for example in profiles)


PIECES = [
    *(bytes([byte]) for byte in b"\t\n\r\0\xff\x1b :,-?#&*!|>'\"%@`[]{}~0"),
    *(
        b"${",
        b"${file:",
        b"${file:.}",
        b"<<: ",
        b"*shared",
        b"&a ",
        b"---\n",
        b"null",
        b"off",
        b"[]",
        b"{}",
        b"? ",
    ),
    *(b"9" * 5000, b"-1", b'"\\ud800"', b'"\\0"', b'"\\e[2J"', b"!%ff ", "²٣\u2028\ufeff".encode()),
]


def _mutate(sample, chance):
    data = sample.encode()
    for _ in range(chance.randint(1, 2)):
        if chance.random() < 0.6:
            start, end = chance.choice([word.span() for word in re.finditer(rb"[\w./]+", data)])
        else:
            start = chance.randrange(len(data))
            end = start + chance.choice([0, 1, 20])
        data = data[:start] + chance.choice(PIECES) + data[end:]
    return data


@pytest.mark.parametrize(
    ("reader", "sample"),
    [("read_container", CONTAINER), ("read_profile", PROFILE)],
    ids=["container", "profile"],
)
def test_any_damage_gives_settings_or_a_placed_error(request, reader, sample):
    read, chance, refused = request.getfixturevalue(reader), random.Random(1), 0
    for _ in range(600):
        data = _mutate(sample, chance)
        try:
            msgspec.msgpack.encode(read(data))
        except LoadError as error:
            refused += 1
            assert error.file and error.line >= 1 and error.cause.isprintable() and len(error.cause) < 600, (
                data
            )
    assert 0 < refused < 600
