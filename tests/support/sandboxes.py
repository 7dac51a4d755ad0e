"""Plugins written on the spot, in sandboxes."""

import textwrap

import pytest

from tasklet_container.testing import Sandbox
from tests.support.rig import PRELUDE


@pytest.fixture
def sandbox_of(tmp_path):
    made = []

    def make(code, **options):
        for earlier in made:
            earlier.close()
        (tmp_path / "demo.py").write_text(PRELUDE + "import asyncio\n" + textwrap.dedent(code))
        made.append(Sandbox(tmp_path / "demo.py", **options))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.close()


def times(jobs, field="started_at"):
    """As `HH:MM:SS` in UTC."""
    return [getattr(job, field)[11:19] for job in jobs]
