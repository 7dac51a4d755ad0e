"""The pytest fixture `tasklets`. Every run of pytest imports this file, so it imports the rest late."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import Sandbox


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "tasklets(plugin, **options): what the fixture `tasklets` loads, and its Sandbox's options"
    )


@pytest.fixture
def tasklets(request: pytest.FixtureRequest) -> Iterator[Sandbox]:
    """A Sandbox with the application loaded. Each client in this process talks to it, and to no container."""
    from .testing.application import sandbox_for_application

    # Start-up and stop tasklets may need the test's database, so that is set up first and torn down last.
    for name in ("db", "transactional_db"):
        if name in request.fixturenames:
            request.getfixturevalue(name)
    marker = request.node.get_closest_marker("tasklets") or pytest.mark.tasklets.mark
    with sandbox_for_application(request.path.parent, *marker.args, **marker.kwargs) as sandbox:
        yield sandbox
