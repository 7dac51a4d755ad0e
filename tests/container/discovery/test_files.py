import os

import pytest

from tasklet_container.container.discovery.files import FileWatch


def test_a_file_is_reported_once_when_it_stops_growing(root, write):
    watch = FileWatch(str(root), "inbox/*.pdf")
    assert watch.settled(0) == ([], False)
    write(root, {"inbox/a.pdf": "1"})
    assert watch.settled(1) == ([], True)
    write(root, {"inbox/a.pdf": "12"})
    assert watch.settled(2) == watch.settled(2.9) == ([], True)
    (stamp,), changing = watch.settled(3)
    assert (stamp.path, stamp.size, changing) == (str(root / "inbox/a.pdf"), 2, False)
    assert watch.settled(9) == ([], False)
    os.utime(stamp.path, ns=(5, 5))
    assert watch.settled(10) == ([], True)
    assert [each.mtime_ns for each in watch.settled(11)[0]] == [5]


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
    watch.settled(0)
    assert watch.folder == (str(root / folder), recursive)
    assert sorted(os.path.relpath(each.path, root) for each in watch.settled(1)[0]) == matched
    assert all(watch.matters(str(root / name)) for name in matched)
    assert not watch.matters(str(root / ".tasklets/c.pdf"))
