"""A throwaway PostgreSQL server, from the installed binaries."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile


def find_binaries():
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and os.path.dirname(found[-1])


class PostgresServer:
    """`durable` keeps fsync on, which only benchmarks need."""

    def __init__(self, durable=False):
        self._binaries, self._durable = find_binaries(), durable
        self._folder = tempfile.mkdtemp(prefix="tasklets-postgres-")
        # PostgreSQL refuses to run as root.
        self._user = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(self._folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._names = itertools.count()
        self._run(
            "initdb", "-D", "data", "-U", "tasklets", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale"
        )
        self.start()

    def _run(self, program, *words):
        command = [os.path.join(self._binaries, program), *words]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = f"-p {self.port} -k '' -h 127.0.0.1" + ("" if self._durable else " -F")
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", mode)

    def url(self, database="postgres"):
        return f"postgresql://tasklets:hunter2-password@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        name = f"home{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            # Copying the files is the cheaper way, and the only one before version 15.
            how = "STRATEGY FILE_COPY" if connection.info.server_version >= 150000 else ""
            connection.execute(f"CREATE DATABASE {name} {how}")
        return self.url(name)

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self._folder)
