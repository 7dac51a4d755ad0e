import zipfile

import pytest

from tasklet_container.config.profile import ProfileSettings
from tasklet_container.container.discovery.scan import discover
from tasklet_container.model.home import Home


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
    def build(folder, name, version="1.0", requires=(), plugin=None):
        folder.mkdir(exist_ok=True)
        path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
            if plugin:
                wheel.writestr(
                    f"{info}/entry_points.txt", f"[tasklet_container.plugins]\n{plugin} = {name}\n"
                )
        return path

    return build
