import json
import os
import random

import msgspec
import pytest

from tasklet_container.container.discovery.scan import profile_names

ENTRIES = '[project.entry-points."tasklet_container.plugins"]\n'


def names(snapshot):
    return sorted(os.path.relpath(path, snapshot.folder) for path in snapshot.sources)


def test_profiles_are_the_visible_folders(home, root, write):
    write(root / "profiles", {"a/x": "", "_off/x": "", ".git/x": "", "notes.txt": ""})
    assert profile_names(home) == ["a", "work"]


def test_every_kind_of_plugin_is_found_without_being_imported(work, write, scan, build_wheel):
    write(
        work,
        {
            "one.py": "raise SystemExit",
            "pack/__init__.py": "def broken(:",
            "pack/deep/__init__.py": "",
            "pack/data.csv": "",
            "flat/pyproject.toml": f'{ENTRIES}two = "two_code"\nthree = "three.jobs:Jobs"',
            "flat/two_code.py": "",
            "flat/three/jobs.py": "",
            "flat/tests/test_two.py": "",
            "nested/pyproject.toml": f'[project]\ndependencies = ["lib>=1", "Tasklet_Container[x]"]\n'
            f'{ENTRIES}four = "f"',
            "nested/src/f/__init__.py": "",
            "_helper.py": "",
            "data/report.py": "",
        },
    )
    wheel = build_wheel(work, "built", plugin="five")
    found = scan()
    assert not found.broken
    assert {name: (each.target, names(each)) for name, each in found.plugins.items()} == {
        "one": ("one", ["one.py"]),
        "pack": ("pack", ["pack/__init__.py", "pack/deep/__init__.py"]),
        "two": ("two_code", ["two_code.py"]),
        "three": ("three.jobs:Jobs", ["three/jobs.py"]),
        "four": ("f", ["f/__init__.py"]),
        "five": ("built", []),
    }
    assert found.plugins["four"].requirements == ("lib>=1",)
    assert found.plugins["five"].requirements == (str(wheel),)


@pytest.mark.parametrize(
    "line",
    [
        "import _helper",
        "\ufeffimport os as o, _helper as h  # why",
        "from _helper import (\n  a,\n)",
        "def f():\r\n\timport _helper\r\n",
        "try: import _helper\nexcept ImportError: pass",
        "import os; import _helper",
        "import os, \\\n  _helper",
        "importlib.import_module('_helper')",
    ],
)
def test_a_plugin_holds_the_neighbours_that_it_imports_and_no_others(work, write, scan, line):
    others = {"_lib/deep/x.py": "import a", "_lib/big/y.py": "", "_other.py": "", "calendar.py": ""}
    write(
        work,
        {"a.py": f"{line}\nimport calendar\n# import _other", "_helper.py": "import _lib.deep.x", **others},
    )
    assert names(scan().plugins["a"]) == ["_helper.py", "_lib/deep/x.py", "a.py"]


def test_a_same_size_edit_of_a_helper_changes_only_its_users(work, write, scan):
    write(work, {"a.py": "import _h", "b.py": "", "_h.py": "x = 1"})
    before, status = scan().plugins, (work / "_h.py").stat()
    write(work, {"_h.py": "x = 2"})
    os.utime(work / "_h.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    after = scan().plugins
    assert after["a"].digest != before["a"].digest
    assert after["b"] == before["b"]


def test_touches_data_and_an_editors_litter_change_nothing(work, write, scan):
    write(work, {"a.py": "", "pack/__init__.py": ""})
    before = scan()
    for folder in (work, work / "pack"):
        litter = [
            ".a.py.swp",
            "a.py~",
            "#a.py#",
            "4913",
            "out.json",
            "__pycache__/a.pyc",
            "node_modules/x/y.py",
        ]
        write(folder, dict.fromkeys([*litter, ".venv/x.py", "data/x.py"], "x"))
        (folder / ".#a.py").symlink_to("nowhere")
        (folder / "gone.py").symlink_to("nowhere")
        (folder / "loop").symlink_to("loop")
        os.mkfifo(folder / "pipe.py")
    (work / "pack/again").symlink_to(".")
    (work / "a.py").touch()
    assert scan() == before


def test_a_half_copied_package_is_found_once_it_is_whole(work, write, scan):
    write(work, {"pack/b.py": ""})
    assert scan().plugins == scan().broken == {}
    write(work, {"pack/__init__.py": "from . import b, c"})
    half = scan().plugins["pack"]
    write(work, {"pack/c.py": ""})
    assert scan().plugins["pack"].digest != half.digest


def test_headers_give_requirements_also_from_a_helper(work, write, scan):
    header = '# /// script\r\n# dependencies = [\r\n#   "{}", "tasklet-container",\r\n# ]\r\n#\r\n# ///\r\n'
    write(work, {"a.py": header.format("one<2") + "import _h", "_h.py": header.format("two")})
    assert scan().plugins["a"].requirements == ("one<2", "two")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/pyproject.toml": "[project]\nname = "}, "x/pyproject.toml:2: not valid TOML"),
        ({"x/pyproject.toml": "[project]\nname = ?\n"}, "x/pyproject.toml:2: not valid TOML"),
        ({"x/pyproject.toml": "project = 1"}, "declares no plugin"),
        ({"x/pyproject.toml": f'{ENTRIES}x = "absent"'}, "neither in this folder nor in src/"),
        ({"x/pyproject.toml": f'{ENTRIES}x = "../good"'}, "'module' or 'module:attribute'"),
        ({"x-1.0-py3-none-any.whl": "PK"}, "not a whole wheel"),
        ({"x.whl": "PK"}, "keep its built name"),
        ({"x.py": "", "x/__init__.py": ""}, "also claimed by profiles/work/x.py"),
        ({"x.py": "\n# /// script\n# a = 1\n# b = ?\n# ///"}, "x.py:4: not valid TOML"),
        ({"x.py": "# /// script\nimport os"}, "x.py:1: this '# /// script' header needs a closing"),
        ({"x.py": '# /// script\n# dependencies = ["--target=x"]\n# ///'}, "is not a requirement"),
        ({"my copy.py": ""}, "cannot be a plugin's name"),
        ({"\udcff\x1b.py": ""}, "cannot be a plugin's name"),
    ],
)
def test_a_broken_plugin_says_why_and_stops_no_other(work, write, scan, files, message):
    write(work, {"good.py": "", **files})
    found = scan()
    assert list(found.plugins) == ["good"]
    ((name, error),) = found.broken.items()
    assert message in str(error)
    assert f"{name}{error}".isprintable()


def test_a_broken_edit_of_a_project_is_not_taken_for_a_removal(root, write, scan):
    write(root, {"plugins/dist/pyproject.toml": f'{ENTRIES}feeds = "f"', "plugins/dist/f.py": ""})
    assert list(scan(plugins=["feeds"]).plugins) == list(scan(plugins=["dist"]).plugins) == ["feeds"]
    write(root, {"plugins/dist/pyproject.toml": "["})
    assert scan(plugins=["feeds"]).broken["feeds"].file == "plugins/dist/pyproject.toml"


def test_shared_plugins_and_extensions_are_loaded_only_by_name(root, write, scan):
    write(root, {"plugins/feeds.py": "", "plugins/sentry.py": "", "plugins/other/pyproject.toml": "["})
    found = scan(plugins=["feeds", "feds"], extensions=["sentry"])
    assert (list(found.plugins), [each.name for each in found.extensions]) == (["feeds"], ["sentry"])
    assert list(found.broken) == ["feds"]
    assert "did you mean 'feeds'?" in found.broken["feds"].cause


def test_installed_plugins_are_found_and_hidden_by_nearer_ones(tmp_path, work, write, scan, monkeypatch):
    site, project = tmp_path / "site", tmp_path / "my project"
    write(project, {"src/live.py": "x = 1"})
    listing = "[console_scripts]\ntool = a:main\n[tasklet_container.plugins]\n{0} = {0}\n"
    write(
        site,
        {
            "a-1.dist-info/entry_points.txt": listing.format("fixed"),
            "b-1.dist-info/entry_points.txt": listing.format("live"),
            "b-1.dist-info/direct_url.json": json.dumps(
                {"url": project.as_uri(), "dir_info": {"editable": True}}
            ),
        },
    )
    monkeypatch.setattr("sys.path", [str(site), *(path for path in os.sys.path if "-packages" not in path)])
    before = scan(plugins=["*"]).plugins
    assert (list(before), list(scan(plugins=["live"]).plugins), scan().plugins) == (
        ["fixed", "live"],
        ["live"],
        {},
    )
    write(tmp_path, {"my project/src/live.py": "x = 2", "site/a-1.dist-info/RECORD": "fixed.py"})
    assert all(each.digest != before[name].digest for name, each in scan(plugins=["*"]).plugins.items())
    write(work, {"fixed.py": ""})
    assert scan(plugins=["*"]).plugins["fixed"].folder == str(work)


def test_any_damage_to_a_declaration_gives_a_plugin_or_an_error(work, write, scan, build_wheel):
    write(
        work,
        {
            "a/pyproject.toml": f'[project]\ndependencies = ["x"]\n{ENTRIES}a = "a:b"',
            "a/a.py": "",
            "b.py": '# /// script\n# dependencies = ["x"]\n# ///\nimport os',
        },
    )
    paths = [work / "a/pyproject.toml", work / "b.py", build_wheel(work, "c", plugin="c")]
    whole, chance = {path: path.read_bytes() for path in paths}, random.Random(1)
    for _ in range(200):
        for path, data in whole.items():
            at = chance.randrange(len(data))
            path.write_bytes(data[:at] + bytes([chance.choice(b'\0\xff\n"[]=.#1 ')]) + data[at + 1 :])
        found = scan()
        assert len(found.plugins) + len(found.broken) == 3
        msgspec.msgpack.encode([found.plugins, [str(error) for error in found.broken.values()]])
