"""The example plugins and the documentation's, in a real container."""

import re
import shutil
import tarfile
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.examples.support import PAGES, ROOT, feed_site, plugins_on
from tests.host.support import call, is_serving, outcomes, plugin, submit
from tests.support.rig import until
from tests.support.wheels import local_index, write_wheel

LISTENER = """
    @run_on_event("feeds.entry")
    @run_on_event("watch.full")
    def heard(event):
        return event.data
"""


def repack(index, name):
    """Makes wheels of an installed distribution and of what it requires."""
    found = distribution(name)
    requires = [each for each in found.requires or () if "extra" not in each]
    files = {
        str(file): file.read_binary()
        for file in found.files
        if not re.search(r"^\.\.|\.dist-info/|\.pyc$", str(file))
    }
    write_wheel(index, found.name.replace("-", "_"), found.version, requires, files=files)
    for each in requires:
        repack(index, re.match(r"[\w.-]+", each)[0])


@pytest.fixture
def rig(bare_rig):
    shutil.copytree(ROOT / "plugins", bare_rig.home / "plugins")
    plugin(bare_rig, LISTENER)
    return bare_rig


def heard(rig):
    return [job.result(30) for job in rig.client.jobs(tasklet="heard")]


def test_watch_warns_each_time_and_announces_once(rig):
    rig.profile("plugins: [watch]\nsettings: {watch: {memory_percent: 0, disk_percent: 100}}")
    rig.start()
    for _ in range(2):
        job = submit(rig, "watch.check")
        assert job.result(30).keys() == {"memory", str(rig.home)} and "memory is" in job.warnings[0]
    assert [event["name"] for event in heard(rig)] == ["memory"]
    assert len(call(rig, "watch.top", 2)) == 2


def test_a_backup_shows_progress_and_a_cancelled_one_leaves_nothing(rig):
    rig.profile("plugins: [backup]\nsettings: {backup: {folders: [notes], keep: 1}}")
    rig.write("notes/today.txt", "Buy milk")
    rig.start()
    [made] = call(rig, "backup.nightly")
    with tarfile.open(made["path"]) as archive:
        assert archive.extractfile("notes/today.txt").read() == b"Buy milk"
    with open(rig.home / "notes/huge", "wb") as sparse:
        sparse.truncate(1 << 38)
    job = submit(rig, "backup.create", rig.home / "notes")
    until(lambda: (progress := job.refresh().progress) and 0 < progress.done < (progress.total or 0))
    job.cancel()
    assert outcomes(job) == ["cancelled"]
    assert list((rig.home / "backups").iterdir()) == [Path(made["path"])]


def test_feeds_keep_their_cursor_across_a_restart(rig):
    repack(local_index(rig), "feedparser")
    rig.env["no_proxy"] = "127.0.0.1"
    with feed_site() as site:
        rig.profile(f"plugins: [feeds]\nsettings: {{feeds: {{urls: ['{site.url}']}}}}")
        rig.start()
        assert [feed["url"] for feed in call(rig, "feeds.list")] == [site.url] and site.statuses == []
        assert list((rig.home / ".tasklets/installs").glob("*/feedparser"))
        assert call(rig, "feeds.poll") == 0
        rig.stop()
        site.titles = ["new", "old"]
        rig.start()
        assert [call(rig, "feeds.poll") for _ in range(2)] == [1, 0]
    assert [event["title"] for event in heard(rig)] == ["new"] and site.statuses == [200, 200, 304]


def test_each_documented_plugin_loads_and_runs(bare_rig, monkeypatch):
    rig, profiles = bare_rig, {page: re.sub(r"\W", "_", page) for page in PAGES}
    monkeypatch.chdir(rig.home)
    rig.write("rows.csv", "a\nb\n")
    examples = [
        (f"example{number}", profile, source)
        for page, profile in profiles.items()
        for number, source in enumerate(plugins_on(page))
    ]
    for name, profile, source in examples:
        rig.write(f"profiles/{profile}/{name}.py", source)
    rig.start()
    for name, profile, _ in examples:
        until(partial(is_serving, rig, name, profile))
    for page, calls in PAGES.items():
        for name, (args, expected) in calls.items():
            result = call(rig, name, *args, profile=profiles[page])
            assert isinstance(result, expected) if isinstance(expected, type) else result == expected, name
