"""Finding and ending real processes."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import psutil

from tasklet_container.container.supervisor import survivors
from tasklet_container.model.home import Home
from tasklet_container.model.messages import STRAYS_GRACE
from tasklet_container.system import processes
from tasklet_container.system.marks import marked_run, run_mark, variables_of
from tasklet_container.system.processes import ProcessTree
from tests.support.rig import is_gone, until


def shell(script, folder, mark=None):
    env = os.environ | (variables_of(mark) if mark else {})
    return subprocess.Popen(script, shell=True, cwd=folder, env=env)


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text()))


def test_a_mark_names_its_job_only_in_its_own_home(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    mark = run_mark(str(tmp_path), 12, 3)
    assert marked_run(str(tmp_path / "link"), mark) == (12, 3)
    assert marked_run(str(tmp_path / "other"), mark) is None
    assert marked_run(str(tmp_path), "junk") is None


def test_strays_end_whatever_their_session_and_other_claims_are_left(tmp_path):
    mark, other = (run_mark(str(tmp_path), 1, claim) for claim in (1, 11))
    neighbour = shell("exec sleep 600", tmp_path, other)
    shell("setsid sh -c 'trap \"\" TERM; echo $$ > deaf; exec sleep 600' &", tmp_path, mark).wait()
    root = shell("env -i sleep 600 & echo $! > bare; wait", tmp_path)
    doomed = [root.pid, pid_in(tmp_path / "deaf"), pid_in(tmp_path / "bare")]
    ProcessTree([mark], [root.pid]).end(grace=0.05)
    assert all(map(is_gone, doomed)) and neighbour.poll() is None
    assert root.wait() == -signal.SIGTERM
    ProcessTree([other]).kill()
    assert neighbour.poll() == -signal.SIGKILL


def test_a_killed_containers_strays_get_the_same_grace_as_a_dead_hosts(tmp_path, monkeypatch):
    stray = shell("echo $$ > ready; exec sleep 600", tmp_path, run_mark(str(tmp_path), 1, 1))
    pid_in(tmp_path / "ready")
    graces, end = [], ProcessTree.end
    monkeypatch.setattr(ProcessTree, "end", lambda tree, grace: graces.append(grace) or end(tree, grace))
    monkeypatch.setattr(survivors.claims, "not_succeeded", lambda db, runs: runs)
    survivors.end_strays(Home(str(tmp_path)), None)
    assert stray.wait(30) == -signal.SIGTERM and graces == [STRAYS_GRACE]


def test_a_trap_runs_once_and_its_commands_are_spared_even_if_it_was_suspended(tmp_path):
    trap = "echo $$ > trapped; sh -c 'until [ -e gate ]; do sleep 0.01; done' && echo clean >> done; exit"
    process = shell(f'trap "{trap}" INT; echo $$ > ready; kill -STOP $$; sleep 600', tmp_path)
    tree = ProcessTree(roots=[pid_in(tmp_path / "ready")])
    until(lambda: tree.find()[0].status() == "stopped")
    tree.ask_to_end(signal.SIGINT)
    pid_in(tmp_path / "trapped")
    until(lambda: len(tree.find()) > 1)
    tree.ask_to_end(signal.SIGINT)
    (tmp_path / "gate").touch()
    tree.end(grace=60, number=signal.SIGINT)
    assert process.poll() == 0 and (tmp_path / "done").read_text() == "clean\n"


def test_a_forked_process_shows_its_mark_and_keeps_its_variables(tmp_path):
    mark = run_mark(str(tmp_path), 5, 1)
    code = (
        "import os, sys; from tasklet_container.system.marks import mark_this_process as mark;"
        "mark(sys.argv[1]); os.system('echo $FIRST $LAST $TASKLETS_JOB'); input()"
    )
    env = {"FIRST": "a" * 40, "LAST": "z"}
    with subprocess.Popen([sys.executable, "-c", code, mark], env=env, stdin=-1, stdout=-1) as process:
        assert process.stdout.readline().split() == [b"a" * 40, b"z", b"5"]
        assert process.pid in [each.pid for each in ProcessTree([mark]).find()]
        process.kill()


def test_weighings_share_one_look_at_the_machine_and_skip_children_that_have_ended(tmp_path, monkeypatch):
    large = "x=$(yes | head -c 30000000); echo $$ > large; sleep 600; true"
    root = shell(f"sleep 600 & echo $! > brief; sh -c '{large}' & wait", tmp_path)
    try:
        pid_in(tmp_path / "large")
        with monkeypatch.context() as patch:
            patch.setattr(processes, "monotonic", lambda: -1.0)
            patch.setattr(psutil, "process_iter", look := Mock(wraps=psutil.process_iter))
            assert processes.memory_over(root.pid, 20_000_000, with_descendants=False) is None
            assert processes.memory_over(root.pid, 20_000_000, with_descendants=True)
            os.kill(brief := pid_in(tmp_path / "brief"), signal.SIGKILL)
            until(lambda: not psutil.pid_exists(brief))
            assert processes.memory_over(root.pid, 20_000_000, with_descendants=True)
            assert look.call_count == 1
    finally:
        ProcessTree(roots=[root.pid]).kill()
        root.wait()
