"""The plugins in plugins/, loaded through their entry points and called without a container."""

import importlib
import os
import tarfile
import tomllib
from pathlib import Path

import pytest

from tasklet_container import Abort, Cancelled
from tasklet_container.authoring.run import Run
from tasklet_container.model.errors import LoadError
from tests.examples.support import feed_site

PLUGINS = Path(__file__).parents[2] / "plugins"


class RecordingRun(Run):
    def __init__(self, values):
        self.values, self.events = values, []

    def open_values(self):
        return self.values

    def connect(self):
        return self

    def emit(self, name, data):
        self.events.append((name, data))


@pytest.fixture
def load(shop, monkeypatch):
    def load(name, **settings):
        project = tomllib.loads((PLUGINS / name / "pyproject.toml").read_text())["project"]
        monkeypatch.syspath_prepend(PLUGINS / name)
        module = importlib.import_module(project["entry-points"]["tasklet_container.plugins"][name])
        shop.load_target(module, settings)

    return load


def test_watch_warns_each_time_but_emits_once(shop, load):
    run = RecordingRun({})
    load("watch", disk_percent="100", memory_percent="0", disks=[".", "absent"])
    assert set(shop.call("check", run=run)) == {"memory", str(Path.cwd())}
    shop.call("check", run=run)
    assert sum("memory is" in warning for warning in run.warnings) == 2
    assert "absent cannot be measured" in run.warnings[0]
    load("watch", disks=[], memory_percent="100")
    shop.call("check", run=run)
    assert [name for name, data in run.events if data["name"] == "memory"] == [
        "watch.full",
        "watch.recovered",
    ]


def test_watch_lists_the_largest_processes_first(shop, load):
    load("watch")
    sizes = [row["megabytes"] for row in shop.call("top", "2")]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] > 1


@pytest.fixture
def notes(tmp_path):
    folder = tmp_path / "notes"
    (folder / "empty").mkdir(parents=True)
    (folder / "big").write_bytes(b"x" * 200_000)
    (folder / "skip.tmp").touch()
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    return folder


def test_a_backup_holds_the_folder_but_not_other_backups(shop, load, notes):
    load("backup", destination="notes/out", exclude=["*.tmp"])
    run = Run()
    made = shop.call("create", notes, run=run)
    with tarfile.open(made["path"]) as tar:
        assert sorted(tar.getnames()) == ["notes", "notes/big", "notes/empty", "notes/loop", "notes/pipe"]
        assert tar.extractfile("notes/big").read() == b"x" * 200_000
    assert run.done == run.total == 200_000
    assert os.stat(made["path"]).st_mode & 0o777 == 0o600


def test_the_last_archives_of_each_folder_are_kept(shop, load, notes):
    namesake = notes / "empty" / "notes"
    namesake.mkdir()
    load("backup", keep="2")
    other = shop.call("create", namesake)["path"]
    first = shop.call("create", notes)["path"]
    Path(f"{first}.partial").touch()
    later = [shop.call("create", notes)["path"] for _ in range(2)]
    assert {str(path) for path in Path("backups").resolve().iterdir()} == {other, *later}
    assert {each["path"] for each in shop.call("archives")} == {other, *later}


def test_a_backup_cancelled_within_a_file_leaves_only_earlier_archives(shop, load, notes):
    class CancelledHalfway(Run):
        cancelled = property(lambda run: run.done > 100_000)

    load("backup", keep="1")
    earlier = shop.call("create", notes)["path"]
    run = CancelledHalfway()
    with pytest.raises(Cancelled):
        shop.call("create", notes, run=run)
    assert run.done < run.total
    assert list(Path("backups").resolve().iterdir()) == [Path(earlier)]


def test_a_missing_folder_fails_the_nightly_backup_after_the_rest(shop, load, notes):
    load("backup", folders=["absent", "notes"])
    with pytest.raises(Abort, match="absent is not a folder") as failure:
        shop.call("nightly")
    assert failure.value.result == shop.call("archives") != []


def test_keeping_no_archive_is_refused_at_load(load):
    with pytest.raises(LoadError, match="keep must be 1 or more"):
        load("backup", keep="0")


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with feed_site() as server:
        yield server


def test_each_new_entry_is_announced_once_across_loads(shop, load, site):
    run = RecordingRun({})
    load("feeds", urls=[site.url])
    assert (shop.call("load", run=run), site.statuses) == (1, [])
    assert shop.call("poll", run=run) == 0
    site.titles = ["third", "second", "old"]
    load("feeds", urls=[site.url])
    shop.call("load", run=run)
    assert [shop.call("poll", run=run) for _ in range(2)] == [2, 0]
    assert [data["title"] for _, data in run.events] == ["second", "third"]
    assert run.events[0][1]["link"] == site.url.replace("rss", "second")
    assert site.statuses == [200, 200, 304]
    load("feeds")
    assert shop.call("load", run=run) == 0


def test_feeds_are_added_listed_and_removed_by_hand(shop, load, site):
    run = RecordingRun({})
    load("feeds")
    assert shop.call("add", site.url, backlog="yes", run=run) == "News"
    assert len(run.events) == 1
    for site.broken in (True, False):
        shop.call("poll", run=run)
        assert ("500" in str(shop.call("list", run=run)[0]["error"])) == site.broken
    assert len(run.warnings) == 1
    shop.call("remove", site.url, run=run)
    assert shop.call("list", run=run) == []


def test_what_is_not_a_feed_is_not_added(shop, load, site, tmp_path):
    run = RecordingRun({})
    load("feeds")
    for url, cause in [
        (f"{site.url}.html", "not an RSS or Atom feed"),
        (tmp_path.as_uri(), "must start with"),
    ]:
        with pytest.raises(Abort, match=cause):
            shop.call("add", url, run=run)
    assert run.values == {}
