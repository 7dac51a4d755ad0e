"""Each test has a public `lib` 9 and a private `lib` 1, so the highest version is always the wrong one."""

import asyncio
import os
from pathlib import Path

import pytest

from tasklet_container.container.discovery.requirements import install
from tests.support.wheels import write_index

PROJECT = """
[project]
name = "p"
dependencies = ["lib", "tasklet-container"]
entry-points."tasklet_container.plugins" = {p = "p"}
"""
PRIVATE_WHEEL = "../private/lib/lib-1-py3-none-any.whl"
BY_NAME = """[tool.uv]
sources.lib = {index = "ours"}
index = [{name = "ours", url = "../private", explicit = true}]"""


@pytest.fixture(autouse=True)
def indexes(tmp_path, root, monkeypatch):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_index(tmp_path / "private", "lib", "1")
    public = write_index(tmp_path / "public", "lib", "8", "9")
    (root / "uv.toml").write_text(f'offline = true\nindex = [{{url = "{public}", default = true}}]')


@pytest.fixture
def link(tmp_path, work, write):
    """Writes the files, and links the profile to the first. Relative paths must start from the real place."""

    def link(files, name="p"):
        write(tmp_path, files)
        (work / Path(name).name).symlink_to(tmp_path / name)

    return link


@pytest.fixture
def version(home, scan):
    def version():
        found = scan()
        assert not found.broken
        folder = asyncio.run(install(home, [found.plugins["p"]]))
        return Path(folder, "lib.py").read_text().removeprefix("VERSION = ").strip("'")

    return version


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "9"),
        (BY_NAME, "1"),
        (f'[tool.uv.sources]\nLib = {{path = "{PRIVATE_WHEEL}"}}\nx = {{path = "x", extra = "dev"}}', "1"),
        ('[[tool.uv.index]]\nurl = "../private"', "1"),
        ('[[tool.uv.index]]\nurl = "../private"\ndefault = true', "1"),
        ('[tool.uv.pip]\nextra-index-url = ["../private"]', "1"),
        ('[tool.uv]\nno-index = true\nfind-links = ["../private/lib"]', "1"),
        ('[[tool.poetry.source]]\nname = "ours"\nurl = "../private"', "1"),
        ('[tool.uv]\nconstraint-dependencies = ["lib<9"]', "8"),
    ],
)  # fmt: skip
def test_a_project_gets_its_requirements_from_where_it_says(link, version, settings, expected):
    link({"p/pyproject.toml": PROJECT + settings, "p/p.py": ""})
    assert version() == expected


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_header_is_read_with_its_sources_whatever_its_line_ends(link, version, scan, work, line_end):
    header = ["/// script", 'dependencies = ["lib"]', *BY_NAME.splitlines(), "///"]
    lines = ["import os", *(f"# {line}" for line in header), "import \\", "  _helper", ""]
    link({"code/p.py": line_end.join(lines)}, "code/p.py")
    (work / "_helper.py").touch()
    assert version() == "1"
    assert str(work / "_helper.py") in scan().plugins["p"].sources


def test_a_member_of_a_workspace_inherits_its_sources(link, version, scan, write, tmp_path):
    top = f'{BY_NAME}\nworkspace.members = ["parts/*"]\nsources.sibling = {{workspace = true}}'
    files = {"all/parts/p/pyproject.toml": PROJECT, "all/parts/p/p.py": "", "all/pyproject.toml": top}
    link(files | {"all/parts/s/pyproject.toml": 'project.name = "sibling"'}, "all/parts/p")
    assert version() == "1"
    sibling = {"path": str(tmp_path / "all/parts/s"), "editable": True}
    assert scan().plugins["p"].package_sources.by_package["sibling"] == [sibling]
    write(tmp_path, {"all/pyproject.toml": f'{top}\nworkspace.exclude = ["parts/p"]'})
    assert scan().plugins["p"].package_sources is None


def test_an_install_is_made_again_when_what_chooses_its_packages_changes(link, version, root, monkeypatch):
    link({"p/pyproject.toml": PROJECT, "p/p.py": ""})
    assert version() == "9"
    for variable, line, expected in (("UV_CONSTRAINT", "lib<9", "8"), ("UV_OVERRIDE", "lib==8", "8")):
        with monkeypatch.context() as patch:
            (root / "chosen.txt").write_text(line)
            patch.setenv(variable, "chosen.txt")
            assert version() == expected
    (root / "uv.toml").write_text('offline = true\nindex = [{url = "../../private", default = true}]')
    assert version() == "1"


def test_a_user_without_a_writable_home_can_install(link, version, monkeypatch):
    link({"p/pyproject.toml": PROJECT, "p/p.py": ""})
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", os.devnull)  # Not even root can make a folder below it.
    assert version() == "9"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('requires-python = ">=3.11"', None),
        ('requires-python = ">=4"', "requires Python >=4, and the container runs on 3."),
        ('requires-python = "<3.11"', "requires Python <3.11"),
        ('requires-python = "^3.11"', "must be a range such as"),
        ("[tool.uv]\nsources = 1", "settings for uv are wrong"),
        ('[[tool.uv.index]]\nname = "ours"', "needs a url"),
        ('[[tool.uv.index]]\nurl = "wheels"\nformat = "flat"', "a flat index needs explicit = true"),
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused_with_its_file(work, write, scan, setting, message):
    header = "".join(f"# {line}\n" for line in ("/// script", *setting.splitlines(), "///"))
    write(work, {"p/pyproject.toml": PROJECT + setting, "p/p.py": "", "q.py": header})
    broken = scan().broken
    assert {name: error.file for name, error in broken.items()} == (
        {"p": "profiles/work/p/pyproject.toml", "q": "profiles/work/q.py"} if message else {}
    )
    assert all(message in error.cause for error in broken.values())
