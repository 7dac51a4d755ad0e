import errno
import os
import shutil
import threading

import pytest

from tasklet_container.container.discovery.watcher import Watcher, watched_folders
from tasklet_container.model.home import Home


class Probe:
    """A watcher whose events can be waited for. They arrive in order, so a marker file flushes them."""

    def __init__(self, matters=None):
        self.changed = threading.Event()
        self.watcher = Watcher(self.changed.set, matters)
        self._flushed, self._count = threading.Event(), 0
        dispatch = self.watcher.dispatch

        def spy(event):
            dispatch(event)
            if event.src_path.endswith(f".marker{self._count}"):
                self._flushed.set()

        self.watcher.dispatch = spy

    def was_woken(self, folder):
        self._count += 1
        self._flushed.clear()
        (folder / f".marker{self._count}").touch()
        assert self._flushed.wait(10)
        woken = self.changed.is_set()
        self.changed.clear()
        return woken


@pytest.fixture
def probe():
    probe = Probe()
    yield probe
    probe.watcher.close()


def test_only_what_discovery_reads_wakes_it(home, work, write, probe):
    write(work, {"a.py": "", "pack/__init__.py": ""})
    probe.watcher.watch(watched_folders(home, []))
    (work / "a.py").read_text()
    write(
        work,
        dict.fromkeys(["out.json", "counter", "__pycache__/a.pyc", ".a.py.swp", ".venv/x.py", "a.tmp"], "x"),
    )
    assert not probe.was_woken(work)
    for change in (
        lambda: (work / "a.tmp").rename(work / "a.py"),
        lambda: write(work, {"pack/__init__.py": "x = 1"}),
        lambda: write(work, {"profile.yaml": ""}),
        lambda: (work / "link").symlink_to("pack"),
        lambda: (work / "link").unlink(),
        lambda: (work / "pack").rename(work / "_pack"),
        lambda: (work / "a.py").unlink(),
    ):
        change()
        assert probe.was_woken(work)


@pytest.mark.parametrize(
    "remove", [shutil.rmtree, lambda path: path.rename(path.with_name(os.listdir(path)[0]))]
)
def test_a_missing_or_recreated_folder_is_watched_when_it_appears(root, remove):
    folder, seen = root / "a/b/inbox", {}
    watcher = Watcher(lambda: None, lambda path, _: seen.setdefault(path, threading.Event()).set())
    watcher.watch([(str(folder), True)])
    try:
        for name in ("first", "second"):
            folder.mkdir(parents=True)
            noticed = seen.setdefault(str(folder / name), threading.Event())
            assert any((folder / name).touch() or noticed.wait(0.02) for _ in range(500))
            remove(folder)
    finally:
        watcher.close()


def test_watching_replaces_the_set(root, work, write, probe):
    other = root / "a/other"
    other.mkdir(parents=True)
    probe.watcher.watch([(str(other), True)])
    for _ in range(2):
        probe.watcher.watch([(str(work), False)])
    write(other, {"a.py": ""})
    assert not probe.was_woken(work)
    write(work, {"a.py": ""})
    assert probe.was_woken(work)


def test_running_out_of_watches_is_logged_once_and_tried_again(work, write, probe, monkeypatch, caplog):
    def refuse(*args, **options):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    with monkeypatch.context() as patch:
        patch.setattr("watchdog.observers.Observer.schedule", refuse)
        for _ in range(2):
            probe.watcher.watch([(str(work), True)])
    assert caplog.text.count(f"Cannot watch {work},") == 1
    probe.watcher.watch([(str(work), True)])
    write(work, {"a.py": ""})
    assert probe.was_woken(work)


def test_the_targets_of_links_are_watched_but_never_the_state(home, root, work, tmp_path, write, scan):
    entries = '[project.entry-points."tasklet_container.plugins"]\np = "p"'
    write(
        tmp_path, {"one/a.py": "", "two/pyproject.toml": entries, "two/src/p/__init__.py": "", "data/x": ""}
    )
    write(root, {".tasklets/b.py": ""})
    for target in (tmp_path / "one/a.py", tmp_path / "two", tmp_path / "data", root / ".tasklets/b.py"):
        (work / target.name).symlink_to(target)
    assert watched_folders(home, [scan()]) == [
        (home.profiles, True),
        (home.plugins, True),
        (str(work / "a.py"), False),
        (str(work / "two"), False),
        (str(work / "two/src/p"), True),
    ]


@pytest.mark.parametrize(
    ("home_folder", "links"),
    [
        ("current", {"current": "{}"}),
        ("home", {"home/profiles/work": "../../current/profiles/work", "current": "{}"}),
        ("home", {"home/profiles/work/a.py": "../../../current/profiles/work/a.py", "current": "{}"}),
        # This is how Kubernetes lays out a ConfigMap.
        ("home", {"home/profiles/work/a.py": "..data/a.py",
                  "home/profiles/work/..data": "../../../{}/profiles/work"}),
    ],
)  # fmt: skip
def test_swapping_a_link_on_the_way_wakes_it_and_moves_the_watch(tmp_path, write, probe, home_folder, links):
    write(tmp_path, {f"{release}/profiles/work/a.py": "" for release in ("one", "two", "three")})
    for name, target in links.items():
        (link := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target.format("one"))
    probe.watcher.watch(watched_folders(Home(tmp_path / home_folder), []))
    for release in ("two", "three"):
        (fresh := link.with_name("..fresh")).symlink_to(target.format(release))
        fresh.rename(link)
        assert probe.was_woken(link.parent)
        write(folder := tmp_path / release / "profiles/work", {"a.py": "edited"})
        assert probe.was_woken(folder)
