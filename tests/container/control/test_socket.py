"""Clients that misbehave hurt no other, and only the owner gets in."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

import psutil
import pytest

from tasklet_container.container.control.server import MOST_STRANGERS
from tests.support.rig import SERVE, Rig, until
from tests.support.wire import Wire, line

WORK = """
    @tasklet
    def echo(text: str = ""):
        return text
"""
MOST = 16 << 20


@pytest.fixture(scope="module")
def rig():
    """In a folder that anyone may enter, so that only the container's own guards keep others out."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        rig = Rig(folder)
        rig.settings("control: {port: 0}\nlimits: {size: 1MB}")
        rig.plugin("work", WORK)
        try:
            rig.port = rig.start().status()["control_port"]
            rig.container = psutil.Process(rig.process.pid)
            yield rig
        finally:
            rig.close()
        assert "Traceback" not in rig.log


def serves_others(rig):
    return rig.client.tasklet("echo").call("still here") == "still here"


def connections(rig):
    return len(rig.container.net_connections("all"))


def test_half_a_message_holds_up_nobody_and_does_nothing(rig):
    message = line("submit", tasklet="echo", args=["in halves"], wait=True)
    with Wire(rig) as patient:
        with Wire(rig) as gone:
            gone.sendall(message[:-10])
            patient.sendall(message[:-10])
        assert serves_others(rig)
        assert patient.ask(message[-10:])["result"]["result"] == "in halves"
    assert len(rig.client.jobs(text="in halves")) == 1


@pytest.mark.parametrize("method", ["job", "wait"])
def test_a_client_that_never_reads_is_not_buffered_for(rig, method):
    job = rig.client.tasklet("echo").submit("x" * 200_000).wait(30)
    before, memory = connections(rig), rig.container.memory_info().rss
    with Wire(rig) as deaf:
        deaf.settimeout(0.5)
        with suppress(TimeoutError):
            deaf.sendall(line(method, id=job.id) * 30_000)
        assert serves_others(rig)
        assert rig.container.memory_info().rss - memory < 150 << 20  # The replies would take 6 GB.
        deaf.settimeout(30)
        assert deaf.reply()["result"]["id"] == job.id
    until(lambda: connections(rig) <= before)


def test_hundreds_of_connections_are_served_and_leave_nothing_behind(rig):
    before = connections(rig)
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(rig)) for _ in range(500)]
        assert serves_others(rig)
        assert all(wire.ask(line("ping"))["result"]["healthy"] for wire in wires)
    until(lambda: connections(rig) <= before)


def test_a_message_just_under_the_limit_is_served_and_one_far_over_is_refused(rig):
    with Wire(rig) as wire:
        assert wire.ask(line("ping")[:-1].ljust(MOST - 1_000_000) + b"\n")["result"]
        memory = rig.container.memory_info().rss
        for _ in range(200):
            wire.sendall(b"x" * (1 << 20))
        assert "limits.size" in wire.reply()["error"]["message"]
        assert rig.container.memory_info().rss - memory < 100 << 20
        assert wire.ask(b"\n" + line("ping"))["result"]


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_client_that_has_stopped_sending_gets_its_replies(rig, ending):
    with Wire(rig) as wire:
        last = line("submit", tasklet="echo", args=["last"], options={"delay": 0.1}, wait=True)
        wire.sendall(line("ping") * 200 + last[:-1] + ending)
        wire.shutdown(socket.SHUT_WR)
        replies = list(iter(wire.reply, None))
    assert len(replies) == 201 and replies[-1]["result"]["result"] == "last"


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_client_that_leaves_with_a_reply_and_a_request_unread_is_forgotten(rig, padding):
    before = rig.container.num_fds()
    for _ in range(20):
        with Wire(rig) as wire:
            wire.sendall(line("limits"))
            wire.recv(1, socket.MSG_PEEK)
            rig.container.suspend()
            wire.sendall(b" " * padding + line("limits"))
        rig.container.resume()
    until(lambda: rig.client.request("ping") and rig.container.num_fds() <= before)


def test_a_client_that_stops_sending_and_then_leaves_is_forgotten(rig):
    job = rig.client.tasklet("echo").options(delay="1h").submit()
    before = connections(rig)
    with Wire(rig) as wire:
        wire.sendall(line("wait", id=job.id))
        wire.shutdown(socket.SHUT_WR)
        assert serves_others(rig)
    until(lambda: connections(rig) <= before)


def test_the_port_is_on_loopback_and_opens_to_the_token_alone(rig):
    assert [each.laddr.ip for each in rig.container.net_connections() if each.status == "LISTEN"] == [
        "127.0.0.1"
    ]
    token, submit = rig.read(".tasklets/token").strip(), line("submit", tasklet="echo", args=["stranger"])
    for greeting in [
        b"", line("login"), line("login", token=""), line("login", token=token[:-1]),
        line("login", token="é"), line("login", token=None), line("ping", token=token),
        b"POST / HTTP/1.1\r\n\r\n", b"x" * 5000,
    ]:  # fmt: skip
        with Wire(rig, rig.port) as wire:
            wire.sendall(greeting + submit)
            assert all("error" in reply for reply in iter(wire.reply, None))
    assert not rig.client.jobs(text="stranger")

    with ExitStack() as stack:
        silent = [stack.enter_context(Wire(rig, rig.port)) for _ in range(MOST_STRANGERS + 10)]
        assert silent[0].reply() is None
        owner = stack.enter_context(Wire(rig, rig.port))
        assert owner.ask(line("login", token=token))["result"] is True
        assert owner.ask(submit)["result"]["id"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_can_read_and_run_nothing(rig):
    state = rig.home / ".tasklets"
    # The interpreter may lie out of that user's reach, so the program gives up root once it has loaded.
    program = """if True:
        import os, socket, sys
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
        try:
            if sys.argv[1].endswith(".sock"):
                (peer := socket.socket(socket.AF_UNIX)).connect(sys.argv[1])
                peer.sendall(b'{"id": 1, "method": "ping"}\\n')
                print("got in" if peer.recv(100) else "hung up on")
            else:
                open(sys.argv[1], "rb").close()
                print("got in")
        except PermissionError:
            print("denied")
        except ConnectionError:
            print("hung up on")
    """

    def as_nobody(path):
        return subprocess.check_output([sys.executable, "-S", "-c", program, path], text=True).strip()

    assert as_nobody(rig.home / "tasklets.yaml") == "got in"
    for name in ("control.sock", "token", "store.db", "store.db-wal", "container.log"):
        assert as_nobody(state / name) == "denied"
    try:  # Even where the owner has been careless with the modes.
        state.chmod(0o755)
        assert {as_nobody(state / name) for name in ("token", "store.db", "store.db-wal")} == {"denied"}
        (state / "control.sock").chmod(0o666)
        assert as_nobody(state / "control.sock") == "hung up on"
    finally:
        state.chmod(0o700)


def test_a_second_start_names_the_first_ones_pid(rig):
    second = rig.run("tasklets", "start")
    assert second.returncode == 12 and f"pid {rig.process.pid}" in second.stderr
    assert serves_others(rig)


def test_control_characters_reach_neither_the_log_nor_the_terminal(local_rig, monkeypatch):
    monkeypatch.setattr("tests.support.rig.SERVE", SERVE.replace("echo=False", "echo=True"))
    local_rig.plugin("broken", r'raise ValueError("\x1b[2J at import")')
    local_rig.plugin("named\x1b[2J", "")
    local_rig.plugin(
        "loud",
        r"""
        TEXT = "\x1b]0;title\x07 \x9b2J \r \x08 \u202e"
        os.write(2, f"{TEXT} raw\n".encode())

        @tasklet
        def shout():
            print(TEXT, "printed")
            raise ValueError(TEXT + " raised")
        """,
    )
    local_rig.start().tasklet("shout").submit().wait(30)
    local_rig.stop()
    for name in (".tasklets/container.log", "stderr.txt"):
        text = (local_rig.home / name).read_bytes().decode()
        assert all(word in text for word in ("at import", "raw", "printed", "raised", r"\x1b]0;title"))
        assert text.replace("\n", "").isprintable()
