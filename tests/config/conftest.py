from pathlib import Path

import pytest

from tasklet_container.config.container import load_container_settings
from tasklet_container.config.profile import load_profile_settings
from tasklet_container.model.home import Home


@pytest.fixture
def home(tmp_path):
    (tmp_path / "profiles/work").mkdir(parents=True)
    return Home(tmp_path)


def _write(path, content):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def read_profile(home):
    def read(content, limit=1 << 20):
        _write(Path(home.profile("work"), "profile.yaml"), content)
        return load_profile_settings(home, "work", limit)

    return read


@pytest.fixture
def read_container(home):
    def read(content):
        _write(home.settings, content)
        return load_container_settings(home)

    return read
