"""The disk's reserve."""

import os
from types import SimpleNamespace

from tasklet_container.container.disk_reserve import tend_reserve
from tests.support.disks import small_disk
from tests.support.http_receiver import HttpReceiver
from tests.support.rig import until

MB = 1 << 20


def test_the_reserve_is_given_up_piece_by_piece_and_made_whole_with_room_to_spare(tmp_path, monkeypatch):
    reserve = tmp_path / "reserve"

    def tend(free):
        monkeypatch.setattr(
            os, "statvfs", lambda _: SimpleNamespace(f_frsize=1, f_blocks=24 * MB, f_bavail=free)
        )
        return tend_reserve(str(reserve)), reserve.stat().st_blocks * 512 // MB

    assert [tend(free * MB) for free in (20, 1, 0, 1, 0, 0, 0, 5, 6)] == [
        (None, 3), (None, 3), (2 * MB, 2), (2 * MB, 2), (MB, 1), (0, 0), (0, 0), (0, 0), (None, 3),
    ]  # fmt: skip


def test_a_full_disk_is_reported_and_schedules_go_on(bare_rig):
    rig = bare_rig
    with HttpReceiver() as web, small_disk(rig, 64, spares_reserve=True) as full:
        rig.settings(f'alerts: {{notify: "json://{web.address}"}}')
        rig.plugin("clock", "@run_every('200ms')\ndef tick(): print('x' * 10_000)")
        client = rig.start()
        until((rig.home / ".tasklets/reserve").exists)
        with full() as cause:
            until(lambda: "Problem (store)" in web.text)
            if cause == "is full":  # Where nothing may be mounted, no write at all gets through.
                before = client.request("counts")["succeeded"]
                until(lambda: client.request("counts")["succeeded"] > before + 3)
        until(lambda: "Resolved (store)" in web.text)
