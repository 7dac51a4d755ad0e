import pytest

from tests.builtin.web.support import Web
from tests.support.rig import Rig


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """Shared, so tests must not count on being the only ones with jobs in it."""
    rig = Rig(tmp_path_factory.mktemp("web"))
    try:
        yield Web(rig, "limits: {size: 1MB}")
    finally:
        rig.close()
    assert "Exception in ASGI application" not in rig.log, rig.log[-6000:]
