import pytest

from tasklet_container.config.profile import ProfileSettings
from tasklet_container.container.discovery.scan import discover
from tasklet_container.model.home import Home
from tests.support.wheels import write_wheel


@pytest.fixture
def root(tmp_path):
    root = tmp_path / ".hidden" / "my homé"
    (root / "profiles/work").mkdir(parents=True)
    return root


@pytest.fixture
def home(root):
    return Home(root)


@pytest.fixture
def work(root):
    return root / "profiles/work"


@pytest.fixture
def write():
    def write(folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)

    return write


@pytest.fixture
def scan(home):
    return lambda **settings: discover(home, "work", ProfileSettings(**settings))


@pytest.fixture
def build_wheel():
    return write_wheel
