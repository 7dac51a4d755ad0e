"""Stopping, services, edits and boots, with a real container."""

import os
import signal
import textwrap

from tests.host.support import load_error, marked, marks, release
from tests.support.rig import is_gone, until

#: Each process that a test follows leaves a line with its name and its pid.
UP = 'up() { echo "$1 ${2:-$$}" >> pids; }'
HOLD = "until [ -e gate ]; do sleep 0.02; done"


def save(rig, text):
    text = textwrap.dedent(text).replace("UP;", f"{UP};").replace("HOLD", HOLD)
    rig.write("profiles/default/ops.commands.yaml", text)


def edit(rig, text):
    """Returns once the new version is in force."""
    before = rig.plugin_status("ops")["loaded_at"]
    save(rig, text)
    until(lambda: rig.plugin_status("ops")["loaded_at"] != before)


def pids(rig, name, count=0):
    """Of all that have come up under that name, once there are `count`."""

    def found():
        return [int(line.split()[1]) for line in rig.read("pids").splitlines() if line.split()[0] == name]

    until(lambda: len(found()) >= count)
    return found()


def test_a_stop_sends_the_signal_waits_kills_every_stray_and_touches_no_neighbour(bare_rig):
    rig = bare_rig
    save(
        rig,
        """
        commands:
          neighbour: {run: 'UP; up neighbour; exec sleep 100', service: true}
          polite:
            run: UP; trap 'echo cleaning up; exit 0' QUIT; up polite; HOLD
            stop_signal: QUIT
            stop_wait: 1h
          stubborn:
            run: |
              UP; trap '' TERM
              (setsid sleep 100 & up stubborn $!)
              (env -i sleep 100 & up stubborn $!)
              up stubborn; sleep 100
            hung_after: {after: 300ms, grace: 0}
            stop_wait: 300ms
          deaf: {run: 'UP; trap "" TERM; up deaf; sleep 100', stop_wait: 1h}
          master:
            run: |
              UP; trap 'sleep 0.2; kill -0 $! && echo the worker lives; exit' TERM
              sleep 100 & up worker $!; wait
            stop_group: false
          last:
            run: UP; trap 'sleep 1.5; echo drained >> marks; exit' TERM; up last; HOLD
        """,
    )
    rig.settings("limits: {stop: 0}")
    ignored = signal.signal(signal.SIGQUIT, signal.SIG_IGN)  # As `tasklets start &` in a script has it.
    try:
        client = rig.start()
    finally:
        signal.signal(signal.SIGQUIT, ignored)
    hosts, polite, stubborn = (
        rig.hosts(),
        client.tasklet("polite").submit(),
        client.tasklet("stubborn").submit(),
    )
    deaf, master = client.tasklet("deaf").submit(), client.tasklet("master").submit()
    pids(rig, "deaf", 1)
    deaf.cancel(force=True)
    [worker] = pids(rig, "worker", 1)
    master.cancel()
    assert "the worker lives" in master.wait(30).log() and is_gone(worker)

    [pid] = pids(rig, "polite", 1)
    assert f"{pid}" in rig.tell("stacks").stdout
    polite.cancel()
    assert polite.wait(30).state == "cancelled" and "cleaning up" in polite.log()

    assert stubborn.wait(30).error.outcome == "hung"
    assert all(map(is_gone, pids(rig, "stubborn", 3))) and "Killing" in stubborn.log()
    assert ": sleep (" in stubborn.error.traceback and ".py" not in stubborn.log()
    assert deaf.wait(30).state == "cancelled"
    [neighbour] = pids(rig, "neighbour", 1)
    assert rig.hosts() == hosts and not is_gone(neighbour)

    client.tasklet("last").submit()
    pids(rig, "last", 1)
    rig.stop()
    assert marks(rig) == ["drained"] and is_gone(neighbour)


def test_no_process_outlives_a_kill_of_the_host_or_the_container(bare_rig):
    rig = bare_rig
    save(
        rig,
        """
        commands:
          tree:
            run: |
              UP; (setsid sleep 100 & up tree $!); (env -i timeout 1h sleep 100 & up tree $!)
              up tree; exec sleep 100
            service: true
          payment: {run: 'UP; up payment; sleep 100'}
        """,
    )
    job = rig.start().tasklet("payment").submit()
    first = pids(rig, "tree", 3) + pids(rig, "payment", 1)
    os.kill(rig.hosts("ops")[0], signal.SIGKILL)
    second = pids(rig, "tree", 6)[3:]
    assert all(map(is_gone, first)) and job.wait(30).state == "failed"
    rig.kill()
    until(lambda: all(map(is_gone, second)))
    assert len(pids(rig, "payment")) == 1


SERVICES = """
    service: true
    commands:
      slow:
        run: |
          UP; trap 'echo stopping >> marks; HOLD; echo stopped >> marks; exit' TERM
          sleep 100 & up child $!
          up slow; wait
        stop_wait: 1h
        hung_after: {after: 1h, without_progress: true, grace: 0}
      web: {run: 'UP; up web$TASKLET_COPY; exec sleep 100', copies: 2}
      once: {run: 'UP; up once', restart: failure}
      flaky: {run: 'UP; up flaky; [ $(grep -c flaky pids) = 2 ]', restart: failure}
      never: {run: 'UP; up never; exit 1', restart: never}
      manual: {run: 'UP; up manual; exec sleep 100', autostart: false}
      job: {run: 'UP; up job; until [ -e end ]; do sleep 0.02; done; echo old', service: false}
"""


def test_suspending_restarting_or_editing_one_service_touches_no_other(rig):
    save(rig, SERVICES)
    client = rig.without_built_ins().start()
    job = client.tasklet("job").submit()
    [child], [slow], [web0], [web1] = (pids(rig, name, 1) for name in ("child", "slow", "web0", "web1"))
    pids(rig, "flaky", 2), pids(rig, "job", 1)

    # After this edit, the services that it leaves alone live in a host that takes no new work.
    changed = SERVICES.replace("copies: 2", "copies: 3, description: Site").replace("echo old", "echo new")
    edit(rig, changed)
    [web2] = pids(rig, "web2", 1)
    client.tasklet("slow").suspend()
    marked(rig, "stopping")
    until(lambda: is_gone(child))
    release(rig, "end")
    assert job.wait(30).log() == "old\n" and client.tasklet("job").submit().wait(30).log() == "new\n"
    save(rig, "commands: {web: {run: }}")
    assert "ops.commands.yaml:1" in load_error(rig, "ops")["message"]
    assert not any(map(is_gone, (slow, web0, web1, web2)))
    release(rig)
    marked(rig, "stopped")

    edit(rig, changed.replace("copies: 3", "copies: 1").replace("up once", "up once; true"))
    until(lambda: is_gone(web1) and is_gone(web2))
    pids(rig, "once", 2)
    assert not is_gone(web0) and not pids(rig, "manual")

    assert "Restarted ops.web" in rig.tell("restart", "web").stdout and is_gone(web0)
    for name in ("manual", "never"):
        client.tasklet(name).restart()
    pids(rig, "manual", 1), pids(rig, "never", 2), pids(rig, "web0", 2)
    until(lambda: len(rig.hosts("ops")) == 1)
    for name, words in (("job", "not a service"), ("slow", "suspended")):
        refused = rig.tell("restart", name)
        assert refused.returncode == 16 and words in refused.stderr
    counts = {
        name: len(pids(rig, name)) for name in ("slow", "web0", "web1", "once", "flaky", "never", "manual")
    }
    assert counts == {"slow": 1, "web0": 2, "web1": 1, "once": 2, "flaky": 2, "never": 2, "manual": 1}


BOOT = """
    commands:
      fails: {run: echo fails >> marks; exit 1, at_boot: true, retries: 1, backoff: 0}
      stays: {run: 'echo stays >> marks; HOLD', at_boot: true}
      tick: {run: echo tick >> ticks, schedule: 100ms}
      free: {run: 'UP; up free; HOLD'}
      pooled: {run: 'UP; up pooled; HOLD', pool: on_demand}
"""


def test_boot_commands_run_once_a_boot_and_neither_they_nor_slow_commands_hold_anything_up(bare_rig):
    rig = bare_rig
    save(rig, BOOT)
    rig.profile("pools: {on_demand: 1, scheduled: 1}")
    client = rig.start()
    marked(rig, "fails", 2), marked(rig, "stays")
    client.tasklet("free").submit_many([{}] * 3)
    pooled = client.tasklet("pooled").submit_many([{}] * 2)
    pids(rig, "free", 3), pids(rig, "pooled", 1)
    ticks = rig.read("ticks")
    until(lambda: rig.read("ticks") != ticks)
    assert pooled.progress.queued == 1

    edit(rig, BOOT + "      added: {run: echo added >> marks, at_boot: true}")
    release(rig)
    rig.stop()
    assert sorted(marks(rig)) == ["fails", "fails", "stays"]
    rig.start()
    marked(rig, "added")
    rig.stop()
    assert len(marks(rig)) == 4

    record = rig.home / ".tasklets/boot"
    record.write_text("an earlier boot" + record.read_text())
    rig.start()
    marked(rig, "stays", 2)
