import os
from contextlib import closing

import pytest

from tasklet_container.container.discovery import files
from tasklet_container.container.discovery.files import FileWatch, Look
from tasklet_container.container.discovery.watcher import Change, Watcher
from tests.support.rig import until


def test_a_file_is_reported_once_when_it_stops_growing(root, write):
    watch = FileWatch(str(root), "inbox/*.pdf")
    assert watch.look(0) == Look()
    write(root, {"inbox/a.pdf": "1"})
    assert watch.look(1).is_waiting
    write(root, {"inbox/a.pdf": "12"})
    assert watch.look(2) == watch.look(2.9) == Look(is_waiting=True)
    [stamp] = (look := watch.look(3)).settled
    assert (stamp.path, stamp.size, look.is_waiting) == (str(root / "inbox/a.pdf"), 2, False)
    assert watch.look(9) == Look()
    os.utime(stamp.path, ns=(5, 5))
    assert watch.look(10) == Look(is_waiting=True)
    assert [each.mtime_ns for each in watch.look(11).settled] == [5]


def test_an_upload_that_stalls_is_waited_for_while_it_is_open(root):
    (root / "inbox").mkdir()
    watch, changes = FileWatch(str(root), "inbox/*"), []

    def notice(path, change):
        watch.notice(path, change)
        changes.append(change)

    with closing(Watcher(lambda: None, notice)) as watcher:
        watcher.watch([watch.folder])
        with open(root / "inbox/upload", "wb", 0) as upload, open(root / "inbox/kept-open", "wb", 0) as other:
            upload.write(b"half")
            other.write(b"all")
            until(lambda: changes.count(Change.WRITTEN) == 2)
            assert not watch.look(0).settled and not watch.look(30).settled
            upload.close()
            until(lambda: Change.CLOSED in changes)
            assert [each.path for each in watch.look(31).settled] == [upload.name]
            assert [each.path for each in watch.look(60).settled] == [other.name]


def test_a_file_is_forgotten_when_it_moves_but_not_when_its_folder_is_away(root, write, monkeypatch):
    monkeypatch.setattr(files, "_ROUNDING", 0)
    write(root, {"disk/a": ""})
    (inbox := root / "inbox").symlink_to("disk")
    (root / "mount-point").mkdir()
    file, aside = inbox / "a", root / "a"
    watch = FileWatch(str(root), "inbox/*")
    assert not watch.look(0).forgotten and watch.look(1).settled
    for target in ("mount-point", "disk", "nowhere", "disk"):
        inbox.unlink()
        inbox.symlink_to(target)
        assert not watch.look(2).forgotten
    assert watch.look(3).settled
    file.chmod(0o600)
    assert watch.look(4) == Look()

    def move_out_and_back():
        file.rename(aside).rename(file)
        watch.notice(str(file), Change.LEFT)
        return watch.look(5).forgotten

    assert until(move_out_and_back) == [str(file)] and watch.look(6).settled
    watch.notice(str(file), Change.LEFT)  # An event may come after the look that has seen its effect.
    assert watch.look(7) == Look()
    file.rename(aside)
    assert watch.look(8).forgotten == [str(file)]


@pytest.mark.parametrize(
    ("pattern", "folder", "recursive", "matched"),
    [
        ("in/*.pdf", "in", False, ["in/a.pdf"]),
        ("in/a.txt", "in", False, ["in/a.txt"]),
        ("in/*/*.pdf", "in", True, ["in/sub/b.pdf"]),
        ("**/*.pdf", "", True, ["in/a.pdf", "in/sub/b.pdf"]),
        ("in/**", "in", True, ["in/a.pdf", "in/a.txt", "in/sub/b.pdf"]),
    ],
)
def test_a_pattern_matches_visible_regular_files(tmp_path, write, pattern, folder, recursive, matched):
    root = tmp_path / "a [home]"
    write(
        root, dict.fromkeys(["in/a.pdf", "in/a.txt", "in/.part.pdf", "in/sub/b.pdf", ".tasklets/c.pdf"], "")
    )
    (root / "in/folder.pdf").mkdir()
    (root / "in/gone.pdf").symlink_to("nowhere")
    os.mkfifo(root / "in/pipe.pdf")
    watch = FileWatch(str(root), pattern)
    watch.look(0)
    assert watch.folder == (str(root / folder), recursive)
    assert sorted(os.path.relpath(each.path, root) for each in watch.look(1).settled) == matched
    assert all(watch.notice(str(root / name), Change.OTHER) for name in matched)
    assert not watch.notice(str(root / ".tasklets/c.pdf"), Change.OTHER)
