"""No job is acknowledged before the disk has it."""

import select

import pytest

from tasklet_container import Unavailable
from tests.host.support import marked, plugin
from tests.support.rig import until
from tests.support.wire import Wire, line

#: A disk that stalls while the home has a file `stalled`, and fails while it has `broken`.
DISK = """
import errno, os, sys, time

def sync(descriptor, real=os.fsync, home=sys.orig_argv[-1]):
    while os.path.exists(f"{home}/stalled"):
        open(f"{home}/syncing", "w").close()
        time.sleep(0.005)
    if os.path.exists(f"{home}/broken"):
        raise OSError(errno.EIO, "Input/output error")
    real(descriptor)

os.fdatasync = sync
"""


@pytest.fixture
def rig(bare_rig, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DISK)
    bare_rig.env["PYTHONPATH"] = str(tmp_path)
    plugin(bare_rig, "@tasklet\ndef note(word: str):\n    mark(word)\n    return word")
    bare_rig.start().tasklet("note").call("first")
    return bare_rig


def has_answered(wire):
    """A later request has been served, so an answer that was due would have come."""
    return bool(select.select([wire], [], [], 0)[0])


def test_a_submit_is_answered_only_after_its_sync(rig):
    stalled = rig.write("stalled", "")
    with Wire(rig) as wire:
        wire.sendall(line("submit", tasklet="note", args=["kept"]))
        until((rig.home / "syncing").exists)
        assert rig.client.request("ping") and not has_answered(wire)
        stalled.unlink()
        assert rig.client.job(wire.reply()["result"]["id"]).result(30) == "kept"


def test_a_call_runs_during_its_sync_and_is_answered_only_after_it(rig):
    stalled = rig.write("stalled", "")
    with Wire(rig) as wire:
        wire.sendall(line("submit", tasklet="note", args=["early"], wait=True))
        marked(rig, "early")
        assert rig.client.jobs(limit=1)[0].result(30) == "early"
        assert rig.client.request("ping") and not has_answered(wire)
        stalled.unlink()
        assert wire.reply()["result"]["result"] == "early"


def test_a_call_whose_sync_fails_says_so(rig):
    broken = rig.write("broken", "")
    with pytest.raises(Unavailable, match="Input/output error"):
        rig.client.tasklet("note").call("doubtful")
    broken.unlink()
    assert rig.client.tasklet("note").call("sound") == "sound"
