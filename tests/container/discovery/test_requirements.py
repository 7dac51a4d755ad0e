import asyncio
import os
import shutil
from pathlib import Path

import psutil
import pytest

from tasklet_container.container.discovery import uv
from tasklet_container.container.discovery.requirements import install, remove_unused
from tasklet_container.model.errors import LoadError
from tasklet_container.model.plugins import Snapshot


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch, build_wheel):
    """The only source of packages: a folder of wheels."""
    folder = tmp_path / "index"
    build_wheel(folder, "lib", "1.0")
    build_wheel(folder, "lib", "2.0", requires=["tasklet-container"])
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    (tmp_path / "uv.toml").write_text(f"no-index = true\noffline = true\nfind-links = [{str(folder)!r}]")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def stuck_build(tmp_path, write):
    """A requirement whose build never ends, and the file that gets the build's process id."""
    pid = tmp_path / "pid"
    backend = (
        f"import os, time\nopen('{pid}.new', 'w').write(str(os.getpid()))\nos.rename('{pid}.new', '{pid}')\n"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    write(tmp_path / "stuck", {"pyproject.toml": project, "backend.py": backend + "time.sleep(100)"})
    return needing(f"stuck @ {(tmp_path / 'stuck').as_uri()}"), pid


def needing(*requirements, digest="a"):
    return [Snapshot("p", "p", "p.py", requirements=requirements, digest=digest)]


def installs(home):
    return [entry.path for entry in os.scandir(home.in_state("installs"))]


def test_a_plugin_without_requirements_installs_nothing(home):
    assert asyncio.run(install(home, needing())) is None


def test_two_plugins_get_their_own_versions_and_equal_ones_share(home):
    async def together():
        return await asyncio.gather(*(install(home, needing(each)) for each in ("lib<2", "lib>=2", "lib<2")))

    old, new, same = asyncio.run(together())
    assert [Path(each, "lib.py").read_text() for each in (old, new)] == ["VERSION = '1.0'", "VERSION = '2.0'"]
    assert same == old
    assert sorted(installs(home)) == sorted([old, new])


def test_a_restart_or_a_code_edit_installs_nothing(home, index):
    folder = asyncio.run(install(home, needing("lib")))
    shutil.rmtree(index)
    assert asyncio.run(install(home, needing("lib", digest="edited"))) == folder


def test_a_wheel_is_installed_by_content_without_the_container_itself(home, work, scan, build_wheel):
    wheel = build_wheel(work, "built", requires=["tasklet_container>=0.1", "lib"], plugin="p")
    first = scan().plugins["p"]
    folder = asyncio.run(install(home, [first]))
    assert sorted(path.name for path in Path(folder).glob("*.py")) == ["built.py", "lib.py"]
    build_wheel(work, "built", plugin="p")
    second = scan().plugins["p"]
    wheel.write_text("half copied")
    assert asyncio.run(install(home, [first])) == folder
    with pytest.raises(LoadError, match="changed while it was being installed"):
        asyncio.run(install(home, [second]))


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("absent", r"(?s)^p.py: cannot install its requirements.*absent"),
        ("pluggy<1", r"clash with pluggy==\S+, which the host itself imports"),
        ("msgspec", r"^p.py: cannot install its requirements"),
        ("--help", r"(?s)cannot install its requirements.*--help"),
    ],
)
def test_a_failed_install_says_why_and_leaves_nothing(home, requirement, message):
    with pytest.raises(LoadError, match=message):
        asyncio.run(install(home, needing(requirement)))
    assert installs(home) == []


def test_an_install_is_killed_when_its_last_caller_is_cancelled(home, stuck_build):
    snapshots, pid = stuck_build

    async def scenario():
        first, second = (asyncio.create_task(install(home, snapshots)) for _ in range(2))
        async with asyncio.timeout(30):
            while not pid.exists():
                await asyncio.sleep(0.01)
            build = psutil.Process(int(pid.read_text()))
            first.cancel()
            await asyncio.wait([first])
            remove_unused(home, [])
            assert is_alive(build) and len(installs(home)) == 1
            second.cancel()
            await asyncio.wait([second])
            while is_alive(build):
                await asyncio.sleep(0.01)

    asyncio.run(scenario())
    assert installs(home) == []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_install_has_a_time_limit(home, stuck_build, monkeypatch):
    monkeypatch.setattr(uv, "TIME_LIMIT", 0.05)
    with pytest.raises(LoadError, match="still installing after 50ms"):
        asyncio.run(install(home, stuck_build[0]))


def test_only_installs_that_are_long_unused_are_removed(home):
    used, stale, recent = (asyncio.run(install(home, needing(each))) for each in ("lib", "lib<2", "lib<3"))
    for folder in (used, stale):
        os.utime(folder, (0, 0))
    remove_unused(home, [used])
    remove_unused(home, [])
    assert sorted(installs(home)) == sorted([used, recent])
