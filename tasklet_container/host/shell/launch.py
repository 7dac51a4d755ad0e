"""Starting a command's program: its arguments, user, folder and environment."""

import os
import pwd
import signal
import subprocess
from contextlib import ExitStack, suppress
from contextvars import Context
from typing import Any

from ...config.shell_commands import Command
from ...model.environment import CODE_VARIABLE
from ...model.errors import InvalidInput
from ...model.secrets import is_secret, mask_text


class Launcher:
    """Made at load. Raises `InvalidInput` where the command's user cannot be used."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self._arguments = [command.shell, "-c", command.run] if isinstance(command.run, str) else command.run
        #: Popen's options for switching to another user.
        self._identity: dict[str, Any] = {}
        inherited = {name: value for name, value in os.environ.items() if name != CODE_VARIABLE}
        if command.user is None:
            with suppress(KeyError):  # In Docker, a process may have a uid with no account.
                inherited = _variables_of(pwd.getpwuid(os.geteuid())) | inherited
        else:
            account = _account(command.user)
            if account.pw_uid != os.geteuid():
                self._identity = _identity_of(account)
                inherited = {name: value for name, value in inherited.items() if not _is_private(name, value)}
            inherited |= _variables_of(account)
        env = inherited | command.env
        #: Popen takes bytes too, and encoding them for each run would be a fifth of its work.
        self._env = _encoded(env)
        folder = command.cwd or "."
        if folder.partition("/")[0] == "~":
            folder = env.get("HOME", "/") + folder[1:]
        self._folder = os.path.abspath(folder)  # A plugin is loaded in the home.

    def start(self, variables: dict[str, str], stdout: int, stderr: int) -> subprocess.Popen[bytes]:
        """The program leads a session of its own. Raises `OSError`."""
        with ExitStack() as files:
            stdin = subprocess.DEVNULL
            if self.command.input:
                import tempfile

                file = files.enter_context(tempfile.TemporaryFile(buffering=0))
                os.pwrite(stdin := file.fileno(), self.command.input.encode(), 0)
            for descriptor in {stdin, stdout, stderr} - {subprocess.DEVNULL} if self._identity else ():
                # Only its owner can open it again by a name such as /dev/stderr.
                os.fchown(descriptor, self._identity["user"], -1)
            return start_apart(
                self._arguments,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=self._folder,
                env=self._env | _encoded(variables),
                umask=-1 if self.command.umask is None else self.command.umask,
                **self._identity,
            )


def start_apart(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process in a new session, and outside the current run, whose host would stop it its own way."""
    return Context().run(lambda: subprocess.Popen(arguments, start_new_session=True, **options))


def heed_ignored_signals() -> None:
    """A signal that `nohup` or `&` made the container ignore would stay ignored in each command.

    A handled signal gets its default action back when a program starts.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            with suppress(ValueError):  # Only the main thread may do this, and a Sandbox can be on another.
                signal.signal(number, lambda *_: None)


def _encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        raise InvalidInput(f"this machine has no user {user!r}") from None


def _identity_of(account: pwd.struct_passwd) -> dict[str, Any]:
    if os.geteuid() != 0:
        raise InvalidInput(
            f"only a container that runs as root can switch to the user {account.pw_name}; "
            "remove user:, or give this command a container of that user"
        )
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


def _variables_of(account: pwd.struct_passwd) -> dict[str, str]:
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def _is_private(name: str, value: str) -> bool:
    """Another user gets the container's secrets only where the command's `env` passes them on."""
    return is_secret(name) or mask_text(value) != value
