"""A throwaway PgBouncer in front of a test's database."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.rig import until


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextmanager
def pgbouncer(url, **settings):
    """Yields the URL that reaches the same database through it."""
    server = urlsplit(url)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    if os.geteuid() == 0:
        settings["user"] = "nobody"  # It refuses to run as root.

    def is_listening():
        assert process.poll() is None, "PgBouncer has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user={server.username}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        with subprocess.Popen([find_pgbouncer(), path]) as process:
            try:
                until(is_listening)
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                process.kill()
