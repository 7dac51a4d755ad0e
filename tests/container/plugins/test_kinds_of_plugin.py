import json
import shutil

import psutil
import pytest

from tests.host.support import call, is_serving, load_error
from tests.support.rig import is_gone, until
from tests.support.wheels import local_index, write_wheel


def module(imports, value):
    head = f"from tasklet_container import tasklet\nimport {imports}\n"
    return head + f"@tasklet\ndef value():\n    return {value}\n"


def needing(requirement, value="lib.VERSION"):
    return f'# /// script\n# dependencies = ["{requirement}"]\n# ///\n' + module("lib", value)


def project(rig, folder, name, target):
    entry = f'[project.entry-points."tasklet_container.plugins"]\n{name} = "{target}"'
    rig.write(f"{folder}/pyproject.toml", f'[project]\nname = "{name}"\nversion = "1"\n{entry}')


def test_plugins_keep_their_own_modules_and_shadow_no_standard_one(bare_rig):
    rig = bare_rig
    for folder, name in (("profiles/default/one", "one"), ("plugins/two", "two")):
        project(rig, folder, name, "main")
        rig.write(f"{folder}/src/main.py", module("utils", "utils.NAME"))
        rig.write(f"{folder}/src/utils.py", f"NAME = {name!r}")
    rig.profile("plugins: [two]")
    rig.write("profiles/default/calendar.py", module("calendar", "calendar.isleap(2028)"))
    rig.write("profiles/default/neighbour.py", module("calendar", "calendar.isleap(2027)"))
    rig.start()
    values = [call(rig, f"{name}.value") for name in ("one", "two", "calendar", "neighbour")]
    assert values == ["one", "two", True, False]


def test_each_plugin_gets_its_own_version_of_a_library_and_keeps_it(bare_rig):
    rig = bare_rig
    index = local_index(rig)
    for version in ("1.0", "2.0"):
        write_wheel(index, "lib", version)
    rig.write("profiles/default/old.py", needing("lib==1.0"))
    files = {"shipped.py": module("lib", "lib.VERSION")}
    write_wheel(rig.home / "profiles/default", "shipped", requires=["lib>1"], plugin="new", files=files)
    rig.start()
    assert (call(rig, "old.value"), call(rig, "new.value")) == ("1.0", "2.0")

    rig.write("profiles/default/old.py", needing("lib==3.0"))
    assert (
        "cannot install its requirements" in (cause := load_error(rig, "old")["cause"])
        and "lib==3.0" in cause
    )
    assert call(rig, "old.value") == "1.0"
    write_wheel(index, "lib", "3.0")
    until(lambda: call(rig, "old.value") == "3.0")

    rig.stop()
    shutil.rmtree(index)
    shutil.rmtree(rig.home / "cache")
    rig.start()
    assert (call(rig, "old.value"), call(rig, "new.value")) == ("3.0", "2.0")


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_an_install_delays_no_other_plugin_and_ends_with_the_container(bare_rig, end):
    rig = bare_rig
    local_index(rig)
    rig.write(
        "stuck/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]'
    )
    rig.write("stuck/b.py", f"import time\nopen({str(rig.home / 'building')!r}, 'w')\ntime.sleep(3600)")
    rig.write("profiles/default/slow.py", needing(f"stuck @ {(rig.home / 'stuck').as_uri()}"))
    rig.write("profiles/default/quick.py", module("os", "1"))
    rig.start(ready=False)
    until(lambda: (rig.home / "building").exists() and is_serving(rig, "quick"))
    assert call(rig, "quick.value") == 1 and rig.plugin_status("slow")["state"] == "installing"
    descendants = psutil.Process(rig.process.pid).children(recursive=True)
    assert "uv" in [each.name() for each in descendants]
    getattr(rig, end)()
    until(lambda: all(is_gone(each.pid) for each in descendants))


def install(rig, name, direct_url=None):
    """Records a distribution in a folder on the container's own path."""
    rig.env["PYTHONPATH"] = str(rig.home / "site")
    info = f"site/{name}-1.0.dist-info"
    rig.write(f"{info}/METADATA", f"Name: {name}\nVersion: 1.0")
    rig.write(f"{info}/entry_points.txt", f"[tasklet_container.plugins]\ndemo = {name}")
    if direct_url:
        rig.write(f"{info}/direct_url.json", json.dumps(direct_url))


def test_an_installed_distribution_is_in_the_default_profile_and_in_those_that_name_it(bare_rig):
    rig = bare_rig
    install(rig, "shipped")
    rig.write("site/shipped.py", module("os", "__name__"))
    rig.profile("plugins: [demo]", "named")
    rig.profile("", "bare")
    rig.start()
    assert call(rig, "value") == call(rig, "value", profile="named") == "shipped"
    assert rig.status("bare")["plugins"] == []


@pytest.mark.parametrize("reached_through", ["checkout", "link"])
def test_an_editable_install_keeps_its_name_and_is_reloaded(bare_rig, reached_through):
    rig = bare_rig
    install(rig, "edited", {"url": (rig.home / "checkout").as_uri(), "dir_info": {"editable": True}})
    rig.write("checkout/src/edited/__init__.py", module("edited.part", "__name__, edited.part.VALUE"))
    rig.write("checkout/src/edited/part.py", "VALUE = 1")
    (rig.home / "link").symlink_to("checkout")
    rig.write("site/edited.pth", str(rig.home / reached_through / "src"))
    rig.write("site/sitecustomize.py", "import os, site\nsite.addsitedir(os.path.dirname(__file__))")
    rig.start()
    assert call(rig, "value") == ["edited", 1]
    rig.write("checkout/src/edited/part.py", "VALUE = 2")
    until(lambda: call(rig, "value") == ["edited", 2])
    assert not list(rig.home.glob("checkout/**/*.pyc"))


def test_when_the_whole_home_is_swapped_plugins_work_in_the_new_folder(bare_rig, tmp_path):
    rig, current = bare_rig, tmp_path / "current"
    rig.write("profiles/default/demo.py", module("os", "os.path.basename(os.getcwd())"))
    (tmp_path / "shared").mkdir()
    (rig.home / ".tasklets").symlink_to("../shared")
    shutil.copytree(rig.home, tmp_path / "next", symlinks=True)
    current.symlink_to(first := rig.home.name)
    rig.home = current
    rig.start()
    assert call(rig, "value") == first
    (tmp_path / "link").symlink_to("next")
    (tmp_path / "link").rename(current)
    until(lambda: call(rig, "value") == "next", timeout=20)  # Sooner than the scan of every 30 s.
