"""One container on each store, for the tests that neither restart it nor change its plugins."""

import itertools

import pytest

from tests.client.work import Marks, start
from tests.support.rig import Rig

_numbers = itertools.count()


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def shared_rig(request, tmp_path_factory):
    store = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    rig = Rig(tmp_path_factory.mktemp("shared"), store)
    rig.plugin("other", "@tasklet\ndef nothing(): ...")
    try:
        start(rig, "limits: {size: 200KB, depth: 20}")
        yield rig
    finally:
        rig.close()
    assert "Internal error" not in rig.log


@pytest.fixture
def container(shared_rig):
    return shared_rig.client


@pytest.fixture
def name():
    """For locks, keys, queues and actors that no other test uses."""
    return f"name{next(_numbers)}"


@pytest.fixture
def marks(shared_rig, name):
    marks = Marks(shared_rig, name)
    yield marks
    marks.open()
