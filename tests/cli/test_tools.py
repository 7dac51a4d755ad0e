"""`new`, `install`, `uninstall`, `check`, `debug` and `systemd`."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import zipfile

import pytest

from tests.conftest import need
from tests.support.rig import PRELUDE, until
from tests.support.wheels import local_index, write_wheel


def tasklets(rig, *words, code=0, **options):
    done = rig.run("tasklets", *words, **options)
    said = done.stdout + done.stderr
    assert done.returncode == code and "tasklet_container/" not in said, said
    return said


def installed(rig):
    return sorted(os.listdir(rig.home / "profiles/default"))


def publish(index, version, code):
    """A plugin that needs a library of the same version."""
    files = {"tool.py": f"{PRELUDE}import lib\n{code}"}
    return write_wheel(index, "tool", version, [f"lib=={version}"], "tool", files)


def test_an_install_replaces_the_earlier_version_or_changes_nothing(local_rig):
    rig, index = local_rig, local_index(local_rig)
    for version in ("1", "2"):
        write_wheel(index, "lib", version)
        publish(index, version, "@tasklet\ndef which(): return lib.VERSION")
    rig.plugin("tool", "@tasklet\ndef which(): return 'by hand'")
    which = rig.start().tasklet("which")
    assert "kept as .tasklets/removed/default/tool.py" in tasklets(rig, "install", "tool==1")
    until(lambda: which.call() == "1")

    rig.write("broken/tool.py", "\nraise OSError('no')")
    assert "broken/tool.py:2: OSError: no" in tasklets(rig, "install", "broken/tool.py", code=16)
    assert "lib==3" in tasklets(rig, "install", publish(rig.home / "new", "3", ""), code=16)
    assert "Cannot get absent" in tasklets(rig, "install", "absent", code=16)
    assert "not a plugin" in tasklets(rig, "install", "index/", code=16)
    assert "did you mean 'default'" in tasklets(rig, "install", "tool", "--profile", "defalt", code=16)
    assert installed(rig) == ["tool-1-py3-none-any.whl"]

    tasklets(rig, "install", "tool")
    until(lambda: which.call() == "2")
    assert installed(rig) == ["tool-2-py3-none-any.whl"]
    assert "did you mean 'tool'" in tasklets(rig, "uninstall", "tol", code=16)
    tasklets(rig, "uninstall", "tool")
    assert installed(rig) == [] and "by hand" in rig.read(".tasklets/removed/default/tool.py")
    until(lambda: not rig.plugin_status("tool"))


def test_a_new_project_installs_from_git(local_rig):
    need(shutil.which("git"), "git")
    local_index(rig := local_rig)
    rig.write("uv.toml", "no-index = true")
    tasklets(rig, "new", "code/My-mail")
    assert "already exists" in tasklets(rig, "new", "code/My-mail", code=16)
    assert "cannot be a plugin's name" in tasklets(rig, "new", "2 words", code=16)
    git = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm first"
    subprocess.run(git, shell=True, check=True, cwd=(project := rig.home / "code/My-mail"))
    assert "Installed My-mail" in tasklets(rig, "install", f"git+{project.as_uri()}")
    [wheel] = installed(rig)
    assert "tasklet_my_mail/__init__.py" in zipfile.ZipFile(rig.home / "profiles/default" / wheel).namelist()


def test_check_reports_every_problem_with_its_place_and_runs_nothing(local_rig):
    rig = local_rig
    rig.plugin("good", "assert os.environ['MODE'] == 'x'\n@run_on_start\ndef a(): Path('ran').touch()")
    rig.profile("env: {MODE: x, TOKEN: s3cret-value}")
    rig.plugin("syntax", "def (")
    rig.plugin("leaks", "raise OSError(os.environ['TOKEN'])")
    rig.plugin("never", "\n@run_cron('0 0 30 2 *')\ndef a(): ...")
    rig.plugin("dies", "os._exit(3)")
    rig.profile("\npool: {}", "typo")
    rig.profile("tasklets:\n  b: {retries: 1}", "stray")
    rig.plugin("twice", "@run_on_trigger('T')\ndef a(): ...", "stray")
    rig.plugin("again", "@run_on_trigger('T')\ndef a(): ...", "stray")
    answer = json.loads(tasklets(rig, "check", "--json", code=16))
    assert {"profile": "default", "plugin": "good", "tasklets": ["good.a"]} in answer["plugins"]
    expected = [
        "default/dies.py: the process exited with code 3",
        "default/leaks.py:4: OSError: ***",
        "default/never.py:4: never.a: schedule '0 0 30 2 *'",
        "default/syntax.py:4: SyntaxError",
        "stray/profile.yaml:2: there is no tasklet 'b'",
        "stray/twice.py:4: the trigger id 'T' is already used by stray/again.a",
        "typo/profile.yaml:2: unknown key 'pool'",
    ]
    for message, start in zip(sorted(each["message"] for each in answer["problems"]), expected, strict=True):
        assert message.startswith(f"profiles/{start}")
    assert not (rig.home / "ran").exists() and not (rig.home / ".tasklets/store.db").exists()


def test_check_refuses_a_receiver_or_an_exception_that_is_misspelt(local_rig):
    rig = local_rig
    rig.settings("alerts: {notify: ['json://127.0.0.1/', 'slakc://hunter2/b/c']}")
    rig.profile("alerts: {notify: ['slack://']}\ntasklets: {fetch: {retry_on: IOError}}")
    rig.plugin("demo", "@tasklet\ndef fetch(): ...")
    checked = rig.run("tasklets", "check")
    assert checked.returncode == 16 and "hunter2" not in checked.stdout + checked.stderr
    assert "tasklets.yaml: receiver 2 (slakc) of alerts.notify: Apprise does not" in checked.stdout
    assert "profile.yaml: receiver 1 (slack)" in checked.stdout and "3 problems" in checked.stdout
    assert "profile.yaml:2: demo.fetch: retry_on names 'IOError'" in checked.stdout


def test_check_gives_up_on_an_import_that_stalls(local_rig):
    local_rig.settings("limits: {import: 3s}")
    local_rig.plugin("stalls", "time.sleep(600)")
    assert "default/stalls.py:4: still importing after 3s" in tasklets(local_rig, "check", code=16)


def test_debug_runs_in_the_plugins_world_and_stops_at_breakpoints(local_rig):
    rig = local_rig
    write_wheel(local_index(rig), "lib", "7")
    rig.profile("env: {MODE: fast}\nsettings: {demo: {n: 2}}")
    rig.plugin("other", "@tasklet\ndef unrelated(): ...")
    rig.plugin(
        "demo",
        """
        # /// script
        # dependencies = ["lib"]
        # ///
        import lib

        @run_on_start
        async def begin(monitor): monitor.values["begun"] = True

        @run_on_stop
        def end(): Path("ended").touch()

        @tasklet
        def look(a: int, path: Path, settings: dict[str, int], monitor):
            product = a * settings["n"]
            breakpoint()
            monitor.warn("careful")
            return [os.environ["MODE"], lib.VERSION, monitor.values["begun"], str(path)]

        @tasklet
        async def fail():
            clue = 6 * 7
            raise ValueError("no")
        """,
    )
    inside = rig.home / "profiles"
    said = tasklets(rig, "debug", "look", "617", "path=x", input="p product\nc\n", cwd=inside, code=4)
    assert "1234" in said and (rig.home / "ended").exists()
    assert json.loads(said[said.rindex("[") : said.rindex("]") + 1]) == ["fast", "7", True, f"{inside}/x"]
    done = rig.run("tasklets", "debug", "demo.fail", "--pdb", input="p clue\nq\n")
    assert done.returncode == 8 and "(Pdb) 42" in done.stdout and "ValueError: no" in done.stderr
    assert "a must be a whole number" in tasklets(rig, "debug", "demo.look", "x", "y", code=16)


@pytest.mark.parametrize("flags", [[], ["--user"]])
def test_systemd_accepts_the_unit_of_a_home_with_an_awkward_name(make_rig, tmp_path, flags):
    need(shutil.which("systemd-analyze"), "systemd")
    rig = make_rig(name='my 100% "é" $HOME')
    (file := tmp_path / "tasklets.service").write_text(unit := tasklets(rig, "systemd", *flags))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", file], capture_output=True, text=True)
    assert done.returncode == 0 and "tasklets.service" not in done.stderr, done.stderr
    assert 'my 100%% \\"é\\" $$HOME"\n' in unit and ("\nUser=" in unit) != bool(flags)


def test_the_units_command_says_when_it_is_ready_reloads_on_hup_and_drains_on_term(make_rig):
    rig = make_rig(name="a b")
    rig.profile("reload: false")
    code = """
        @tasklet
        def which(): return %r

        @tasklet
        def slow(monitor):
            Path("began").touch()
            while not Path("go").exists():
                monitor.sleep(0.02)
            Path("finished").touch()
    """
    rig.plugin("demo", code % "old")
    unit = dict(line.split("=", 1) for line in tasklets(rig, "systemd").splitlines() if "=" in line)
    assert (unit["Type"], unit["KillMode"]) == ("notify", "mixed") and int(unit["TimeoutStopSec"]) > 60
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"{folder}/notify")
        systemd.settimeout(60)
        env = rig.env | {"NOTIFY_SOCKET": address}
        rig.process = subprocess.Popen(shlex.split(unit["ExecStart"]), env=env, cwd="/")
        assert b"READY=1" in systemd.recv(1000)
        assert rig.tell("run", "which").stdout == "old\n"
        rig.plugin("demo", code % "new")
        subprocess.run(
            shlex.split(unit["ExecReload"].replace("${MAINPID}", str(rig.process.pid))), check=True
        )
        until(lambda: rig.tell("run", "which").stdout == "new\n")
        rig.tell("run", "slow", "--detach")
        until((rig.home / "began").exists)
        rig.process.send_signal(signal.SIGTERM)
        assert systemd.recv(1000) == systemd.recv(1000) == b"EXTEND_TIMEOUT_USEC=30000000"
    rig.write("go", "")
    assert rig.process.wait(60) == 0 and (rig.home / "finished").exists()
