"""supervisord with one program, reached over its Unix socket."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..bench import Side, require
from ..processes import PROGRAMS, Daemon, output_of, scratch
from ..timing import median_ms

SETTINGS = """
[supervisord]
nodaemon = true
childlogdir = %(here)s
[unix_http_server]
file = %(here)s/control.sock
[supervisorctl]
serverurl = unix://%(here)s/control.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[program:idle]
command = cat
startsecs = 0
"""


@contextmanager
def status() -> Iterator[Side]:
    with scratch() as folder:
        (settings := folder / "supervisord.conf").write_text(SETTINGS)

        def ask() -> None:
            answer = output_of(folder, PROGRAMS / "supervisorctl", "-c", settings, "status")
            require("RUNNING" in answer, answer)

        def answers() -> bool:
            with suppress(RuntimeError):
                ask()
                return True
            return False

        # `cat` ends with supervisord, which holds its input.
        with Daemon(folder, [PROGRAMS / "supervisord", "-c", settings]) as daemon:
            daemon.until(answers, 0.1)
            yield Side("`supervisorctl status`", lambda _: {"ms": median_ms(ask)})
