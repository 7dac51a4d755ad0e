import os

import pytest

from tests.support.postgres import PostgresServer, find_binaries
from tests.support.rig import Rig

# Otherwise each of the suite's hundreds of processes would compile the product again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def need(found, what):
    """Skip where a program is missing, except in CI, which installs everything."""
    if not found:
        (pytest.fail if os.environ.get("TASKLETS_CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def postgres():
    need(find_binaries(), "PostgreSQL")
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """None for SQLite."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None


@pytest.fixture
def make_rig(tmp_path):
    """Makes homes, and afterwards checks that no container met an error of its own."""
    rigs = []

    def make(store=None, name=None):
        rigs.append(Rig(tmp_path / (name or f"home{len(rigs)}"), store))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()
    for rig in rigs:
        print(rig.log[-6000:], rig.read("stderr.txt"))
        for line in rig.log.splitlines():
            assert not ("container: " in line and "Traceback" in line), (
                "the container logged an internal error"
            )


@pytest.fixture
def rig(make_rig, store_url):
    """A home on each of the two stores."""
    return make_rig(store_url)


@pytest.fixture
def local_rig(make_rig):
    """A home on SQLite alone, for what the store plays no part in."""
    return make_rig()


@pytest.fixture
def bare_rig(local_rig):
    """A `local_rig` without the built-in plugins."""
    return local_rig.without_built_ins()
