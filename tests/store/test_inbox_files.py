"""Reading producers' segment files, whatever a crash or the disk has left of them."""

import random
import shutil
from pathlib import Path

import pytest

from tasklet_container.client.inbox.files import InboxFiles
from tasklet_container.model.home import Home
from tasklet_container.model.inbox import StoredEntry, inbox_folder, new_id
from tasklet_container.store import inbox, inbox_files


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def put(files, count, size=10):
    entries = [StoredEntry(new_id(), b'"%b"' % (b"x" * size)) for _ in range(count)]
    files.put(entries)
    return entries


def collect(store, home):
    """The entries that are new, and the segments that may go. The table is emptied, as by pruning."""
    collected = store.write(lambda tx: inbox_files.collect(tx.db, inbox_folder(home)))
    entries = inbox.oldest_fresh(store.db, 10_000)
    store.write(lambda tx: tx.db.run("DELETE FROM inbox"))
    return entries, collected.spent


def test_an_entry_that_is_still_being_written_is_read_once_it_is_whole(store, home):
    files = InboxFiles(home, 1 << 20)
    [first, second] = put(files, 2)
    [segment] = Path(inbox_folder(home)).glob("*.entries")
    whole, start = segment.read_bytes(), len(first.as_line())
    seen = []
    for cut in range(start, start + len(second.as_line())):
        segment.write_bytes(whole[:cut].ljust(len(whole), b"\0"))
        seen += collect(store, home)[0]
    segment.write_bytes(whole)
    assert (seen, collect(store, home)) == ([first], ([second], []))
    del files
    assert collect(store, home) == ([], [segment.name])


def test_a_power_loss_costs_only_the_entries_that_it_tore(store, home):
    chance = random.Random(7)
    for _ in range(20):
        entries = put(InboxFiles(home, 1 << 20), 8, chance.randrange(1, 900))
        [segment] = Path(inbox_folder(home)).glob("*.entries")
        data, length = bytearray(segment.read_bytes()), len(entries[0].as_line())
        lost = chance.randrange(0, 8 * length, 512)
        data[lost : lost + 512] = bytes(512)
        segment.write_bytes(data)
        spared = [it for n, it in enumerate(entries) if not lost - length < n * length < lost + 512]
        assert collect(store, home) == (spared, [segment.name])
        segment.unlink()


def test_a_producer_notices_that_its_folder_was_removed(store, home):
    files = InboxFiles(home, 1 << 20)
    put(files, 1)
    shutil.rmtree(home.state)
    assert put(files, 1) + put(files, 1, 100_000) == collect(store, home)[0]
