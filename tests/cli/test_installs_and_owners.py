"""`install` and its neighbours, run from another folder, through a link, or by root."""

import os
import shutil
import subprocess

import pytest

from tests.conftest import need
from tests.support.rig import PRELUDE
from tests.support.wheels import write_index, write_wheel

WHICH = f"{PRELUDE}import lib\nassert lib.VERSION == '1', 'the public one'"


@pytest.fixture
def rig(bare_rig, tmp_path):
    """Its `uv.toml` has the public index, with `lib` 9. Beside it is a private one, with `lib` 1."""
    bare_rig.env = {name: value for name, value in bare_rig.env.items() if not name.startswith("UV_")}
    bare_rig.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    write_index(tmp_path / "private", "lib", "1")
    public = write_index(tmp_path / "public", "lib", "9")
    bare_rig.write("uv.toml", f'index = [{{url = "{public}", default = true}}]')
    return bare_rig


def tasklets(rig, *words, code=0, **options):
    done = rig.run("tasklets", *words, **options)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def test_a_name_is_looked_up_in_the_homes_index_from_any_folder(rig, tmp_path):
    for index, version in (("private", "1"), ("public", "9")):
        wheel = write_wheel(tmp_path / index / "tool", "tool", version, plugin="tool")
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}"></a>')
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.move(rig.home / "uv.toml", elsewhere)
    rig.write("uv.toml", 'index = [{url = "../private", default = true}]')
    assert "tool-1-py3" in tasklets(rig, "install", "tool", "--home", rig.home, cwd=elsewhere)


def test_a_project_from_git_or_a_workspace_does_not_lose_its_sources(rig, tmp_path):
    need(shutil.which("git"), "git")
    tasklets(rig, "new", project := rig.home / "code/mail")
    sources = f'[tool.uv.sources]\nlib = {{path = "{tmp_path}/private/lib/lib-1-py3-none-any.whl"}}\n'
    plain = (project / "pyproject.toml").read_text().replace('["tasklet-container"]', '["lib"]')
    rig.write("code/mail/tasklet_mail/__init__.py", WHICH)
    rig.write("code/mail/pyproject.toml", plain + sources)
    git = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm first"
    subprocess.run(f"{git} && git tag v1", shell=True, check=True, cwd=project.parent)
    assert "Installed mail" in tasklets(rig, "install", f"git+{project.parent.as_uri()}@v1#subdirectory=mail")

    rig.write("code/mail/pyproject.toml", plain)
    rig.write("code/pyproject.toml", f'{sources}[tool.uv.workspace]\nmembers = ["mail"]')
    assert "Link to it" in tasklets(rig, "install", project, "--force", code=16)


def test_the_systemd_unit_keeps_the_link_that_leads_to_the_home(rig, tmp_path):
    (current := tmp_path / "current").symlink_to(rig.home)
    inside = current / "profiles"
    said = tasklets(rig, "systemd", cwd=inside, env=rig.env | {"PWD": str(inside)})
    assert f'--home "{current}"' in said and "make .tasklets in every release a link" in said


def test_what_root_leaves_in_another_users_home_is_that_users(rig, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can give files away")
    rig.start().close()
    rig.stop()
    tasklets(rig, "store", "backup", backup := tmp_path / "backup")
    (tool := tmp_path / "tool.py").write_text('# /// script\n# dependencies = ["lib"]\n# ///\n')
    (roots_own := tmp_path / "roots-own").touch()
    subprocess.run(["chown", "-R", "4242:4243", rig.home], check=True)
    for words in (("install", tool), ("check",), ("store", "restore", backup)):
        shutil.rmtree(rig.home / ".tasklets")
        tasklets(rig, *words)
        assert {(each.stat().st_uid, each.stat().st_gid) for each in rig.home.rglob("*")} == {(4242, 4243)}
    (rig.home / ".tasklets/link").symlink_to(roots_own)
    os.link(roots_own, rig.home / ".tasklets/second-name")
    tasklets(rig, "uninstall", "tool")
    assert roots_own.stat().st_uid == 0
