"""The remote port: TLS with a pinned certificate, tokens, and going on at the next node."""

import asyncio
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tasklet_container import BadToken, InvalidInput, NotAllowed, Unavailable, connect
from tasklet_container.client.remote import Nodes
from tasklet_container.container.certificate import _make
from tasklet_container.container.control.server import MOST_STRANGERS
from tests.cli.terminal import Terminal
from tests.support.rig import Rig, until
from tests.support.wire import line

REMOTE = "remote: {host: 127.0.0.1, port: 0}"
PLUGIN = """
    @run_on_trigger("ECHO", sync=True)
    def echo(value):
        print("echoing")
        return value

    @tasklet
    def address():
        return os.environ.get("TASKLETS_URL")
"""


def start(rig, settings=REMOTE):
    rig.without_built_ins().settings(settings)
    rig.plugin("work", PLUGIN)
    rig.port = rig.start().status().remote_port
    rig.url = f"tasklets://127.0.0.1:{rig.port}"
    return rig


def make(rig, name, role="operator", **more):
    return rig.client.request("token.create", name=name, role=role, **more)["token"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("remote") / "home")
    rig.env["TASKLETS_URL"] = "tasklets://127.0.0.1:1"
    try:
        start(rig)
        del rig.env["TASKLETS_URL"]
        yield rig
        assert "Traceback" not in rig.log
    finally:
        rig.close()


def test_the_whole_client_works_over_tls(node):
    with connect(node.url, token=f" {make(node, 'my_app', 'submitter')}\n") as remote:
        echo, large = remote.tasklet("echo"), os.urandom(3 << 20)
        assert echo.call(large) == large and echo.enqueue(7).result(30) == 7
        assert echo.submit_many([(n,) for n in range(3)]).results() == [0, 1, 2]

        async def together():
            return await asyncio.gather(echo.acall(large), *(echo.acall(n) for n in range(200)))

        assert asyncio.run(together()) == [large, *range(200)]
        queue = remote.queue("letters", create=True)
        queue.add("dear")
        with queue.claim(timeout=30) as job:
            assert (job.payload, job.asked_by) == ("dear", "token my_app")
        with pytest.raises(NotAllowed):
            remote.status()
        assert remote.tasklet("address").call() is None
    with pytest.raises(InvalidInput, match="needs an address"):
        connect(node.home, token="anything")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_user_with_no_access_to_the_home_uses_the_client_and_tell(node, tmp_path):
    made = node.run("tasklets", "token", "create", "colleague", "--role", "operator", "--expires", "90d")
    env = node.env | {"TASKLETS_URL": node.url, "TASKLETS_TOKEN": made.stdout, "SUDO_USER": ""}
    # The interpreter may lie out of that user's reach, so the program gives up root once it has loaded.
    program = """if True:
        import os, sys
        from tasklet_container import connect
        from tasklet_container.cli.program import execute

        def use(value):
            print(connect().tasklet("echo").call(value), execute("tell", ["default", "run", "echo", value]))

        use("root")
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
        assert not os.access(sys.argv[1], os.R_OK)
        use("nobody")
    """
    done = subprocess.run(
        [sys.executable, "-c", program, node.home / ".tasklets"],
        env=env,
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert done.stdout.split()[3:] == ["nobody", "nobody", "0"] and "echoing" in done.stderr, done.stderr

    assert node.run("tasklets", "trigger", "ECHO", "value=far", env=env, cwd="/").stdout == "far\n"
    assert node.run("tasklets", "stop", env=env).returncode == 16
    far = Rig(tmp_path / "elsewhere")
    far.env = env
    with Terminal(far, "tasklets", "console") as console:
        console.expect("default>")
        node.client.tasklet("echo").call("")
        console.expect("echoing")
        console.type("suspend echo\r")
        console.expect("uspended")

    node.tell("resume", "echo", env=node.env | {"SUDO_USER": "alice"})
    trail = json.loads(node.run("tasklets", "audit", "--since", "1h", "--json").stdout)
    assert [(each["who"], each["note"], each["action"]) for each in trail[:3]] == [
        ("user root", "sudo by alice", "resume"),
        ("token colleague", None, "suspend"),
        ("user root", None, "token.create"),
    ]
    shown = node.run("tasklets", "audit", "--who", "alice").stdout.splitlines()
    assert len(shown) == 2 and "tasklet=echo" in shown[1]
    secret = made.stdout.partition(".")[0][-40:].encode()
    assert not any(secret in path.read_bytes() for path in node.home.glob(".tasklets/*") if path.is_file())


def test_a_token_is_not_sent_to_a_server_that_fails_the_pin(node, tmp_path):
    (tmp_path / "other.pem").write_text(_make())
    context, token, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), make(node, "careful"), []
    context.load_cert_chain(tmp_path / "other.pem")

    def listen(listener):
        for _ in range(3):
            with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as peer:
                heard.append(peer.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        (thread := threading.Thread(target=listen, args=(listener,))).start()
        other = f"tasklets://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(Unavailable, match="pins"):
            connect(other, token=token)
        with pytest.raises(Unavailable, match="not trusted"):  # Cutting the pin off turns no check off.
            connect(other, token=token.partition(".")[0])
        assert connect(f"{other},127.0.0.1:{node.port}", token=token).request("whoami")["name"] == "careful"
        thread.join()
    assert not any(heard)
    for bad in ("tasklets://", "tasklets://a:0", "tasklets://a,", f"tasklets://{token}@a"):
        with pytest.raises(InvalidInput, match="must look like") as refusal:
            connect(bad, token=token)
        assert token not in str(refusal.value)
    for bad in ("", token[:-1], token.replace("careful", "other"), node.read(".tasklets/token")):
        with pytest.raises(BadToken):
            connect(node.url, token=bad)


def test_strangers_get_little_room_and_hurt_no_client(node):
    token, unchecked = make(node, "steady"), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE

    def plain(origin="127.0.0.1"):
        return stack.enter_context(socket.create_connection(("127.0.0.1", node.port), 30, (origin, 0)))

    def last_words(peer, message):
        said = b""
        with suppress(ConnectionError, ssl.SSLError):
            peer.sendall(message)
            while more := peer.recv(1000):
                said += more
        return said

    with ExitStack() as stack:
        remote, slow = stack.enter_context(connect(node.url, token=token)), plain("127.0.0.2")
        crowd = [plain() for _ in range(MOST_STRANGERS + 20)]
        assert all(last_words(peer, b"") == b"" for peer in crowd[:20])
        assert remote.tasklet("echo").call(1) == connect(node.url, token=token).tasklet("echo").call(1)
        slow = stack.enter_context(unchecked.wrap_socket(slow))
        slow.sendall(line("login", token=token) + line("whoami"))
        with slow.makefile() as replies:
            assert "true" in replies.readline() and "steady" in replies.readline()

        assert b"result" not in last_words(plain(), line("login", token=token))
        owners = line("login", token=node.read(".tasklets/token").strip())
        for message in (line("ping"), b"x" * 5000, owners + line("ping")):
            assert b"result" not in last_words(stack.enter_context(unchecked.wrap_socket(plain())), message)


def test_an_expiry_ends_a_wait(node):
    job = node.client.tasklet("echo").options(delay="1h").submit(1)
    with pytest.raises(BadToken, match="expired"):
        connect(node.url, token=make(node, "brief", expires=0.5)).job(job.id).wait(4)


def test_tokens_hold_on_every_node_and_clients_go_on_at_the_next(make_rig, postgres, monkeypatch):
    monkeypatch.setattr(Nodes, "ANSWERS_WITHIN", 1.0)
    database = postgres.new_database()
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, [make_rig(database), make_rig(database)])
        token, doomed = make(second, "app"), make(second, "doomed")
        url = f"{first.url},127.0.0.1:{second.port}"

        later = first.client.tasklet("echo").options(delay="1h").submit(1)
        wait = pool.submit(connect(url, token=doomed).job(later.id).wait)
        second.client.request("token.revoke", name="doomed")
        assert isinstance(wait.exception(30), BadToken)

        # A frozen node is to a client as a machine that is lost: nothing closes its connections.
        remote = connect(url, token=token)
        first.process.send_signal(signal.SIGSTOP)
        assert remote.request("ping")["pid"] == second.process.pid
        first.process.send_signal(signal.SIGCONT)

        follower = connect(url, token=token).tasklet("echo").options(after_finished=[later])
        calls = [pool.submit(follower.call, 1), pool.submit(asyncio.run, follower.acall(2))]
        until(lambda: len(second.client.jobs(tasklet="echo")) == 3)
        first.kill()
        remote.job(later.id).cancel()
        assert [call.result(30) for call in calls] == [1, 2] and len(remote.jobs(tasklet="echo")) == 3


def test_a_named_certificate_is_checked_by_its_authority_and_older_tokens_go_on(local_rig, monkeypatch):
    pinned = make(start(local_rig), "older")
    local_rig.kill()
    named = "remote: {host: 127.0.0.1, port: 0, certificate: site.pem}"
    local_rig.settings(named)
    assert "remote.certificate" in local_rig.run("tasklets", "start").stderr

    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout - -out -"
    pem = subprocess.run(
        ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], capture_output=True
    )
    path = local_rig.write("site.pem", pem.stdout.decode())
    newer = make(start(local_rig, named), "newer")
    assert connect(local_rig.url, token=pinned).request("whoami")["name"] == "older"
    with pytest.raises(Unavailable, match="not trusted"):
        connect(local_rig.url, token=newer)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    assert connect(local_rig.url, token=newer).request("whoami")["name"] == "newer"


def test_clients_leave_a_node_that_answers_but_has_lost_its_store(make_rig, postgres, monkeypatch):
    import psycopg

    monkeypatch.setattr(Nodes, "ANSWERS_WITHIN", 1.0)
    database = postgres.new_database()
    with psycopg.connect(database, autocommit=True) as admin, ThreadPoolExecutor() as pool:
        admin.execute("CREATE ROLE cut_off SUPERUSER LOGIN PASSWORD 'hunter2-password'")
        rigs = [make_rig(database.replace("//tasklets:", "//cut_off:")), make_rig(database)]
        first, second = pool.map(start, rigs)
        token, url = make(first, "app"), f"{first.url},127.0.0.1:{second.port}"
        blocking, awaiting, waiting = (connect(url, token=token).tasklet("echo") for _ in range(3))
        assert asyncio.run(awaiting.acall(0)) == 0
        later = waiting.options(delay="1h").submit(1)
        wait = pool.submit(later.wait, 30)

        admin.execute("ALTER ROLE cut_off NOLOGIN")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'cut_off'")
        calls = [pool.submit(blocking.call, 2), pool.submit(asyncio.run, awaiting.acall(3))]
        second.client.job(later.id).cancel()
        assert [call.result(30) for call in calls] == [2, 3] and wait.exception(30) is None
        assert len(second.client.jobs(tasklet="echo")) == 4
    env = first.env | {"TASKLETS_URL": url, "TASKLETS_TOKEN": token}
    assert first.tell("run", "echo", "far", env=env).stdout == "far\n"

    second.kill()  # With no better node, the error comes at once, and names the store.
    with pytest.raises(Unavailable, match="store"):
        connect(url, token=token).jobs()
