"""`tasklets systemd`."""

import os
import pwd
import sys
from math import ceil
from pathlib import Path

from ...config.container import load_container_settings
from ...container.discovery.uv import TIME_LIMIT
from ...model.errors import InvalidInput
from ...model.home import Home
from .. import output
from ..context import Context

_MARGIN = 15
_LINGER = "To start at boot and go on after you log out, this unit needs: loginctl enable-linger"


def unit(context: Context, user: bool) -> None:
    home, program = Home(_as_typed(context.home.root)), _as_typed(os.path.abspath(sys.argv[0]))
    if os.path.islink(home.root) and not os.path.islink(home.state):
        output.note(
            f"{home.root} is a link. If a deploy moves it, make .tasklets in every release a link to one "
            "shared folder, or each release will start with an empty store."
        )
    limits = load_container_settings(home).limits
    if not (home.root + program).isprintable() or set(program) & set("\"'\\"):
        raise InvalidInput("systemd takes no control character in a path, and no quote or \\ in a program's")
    lines = [
        "[Unit]",
        f"Description=Tasklet container ({home.root.replace('%', '%%')})",
        *([] if user else ["Wants=network-online.target", "After=network-online.target postgresql.service"]),
        "",
        "[Service]",
        "Type=notify",
        *([] if user else [f"User={_owner(home.root)}"]),
        f"ExecStart={_quoted(program)} start --home {_quoted(home.root).replace('$', '$$')}",
        'ExecReload=/bin/sh -c "kill -HUP ${MAINPID}"',
        "# SIGTERM goes to the container alone, which lets runs finish and then ends its hosts.",
        "KillMode=mixed",
        "# The container extends this for as long as a stop tasklet or a command is within its own limit.",
        f"TimeoutStopSec={ceil(2 * limits.stop) + _MARGIN}",
        "# A first start may have to install plugins' requirements.",
        f"TimeoutStartSec={ceil(TIME_LIMIT + limits.import_time) + _MARGIN}",
        "# A host that runs out of memory is replaced, and need not take the container with it.",
        "OOMPolicy=continue",
        "Restart=on-failure",
        "RestartSec=2",
        "# Settings that were refused would only be refused again.",
        f"RestartPreventExitStatus={InvalidInput.code}",
        "",
        *([f"# {_LINGER} {_owner(home.root)}"] if user else []),
        "[Install]",
        f"WantedBy={'default' if user else 'multi-user'}.target",
    ]
    context.show({"unit": "\n".join([*lines, ""])}, lines)


def _as_typed(path: str) -> str:
    """Puts back a link such as `current` that the shell came through, and that `os.getcwd` has resolved."""
    shell_folder = Path(os.environ.get("PWD", ""))
    if shell_folder.is_absolute() and shell_folder.resolve() == Path.cwd():
        for folder in (shell_folder, *shell_folder.parents):
            if Path(path).is_relative_to(real := folder.resolve()):
                return str(folder / Path(path).relative_to(real))
    return path


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _owner(folder: str) -> str:
    """Not whoever asks, who may be root under sudo."""
    owner = os.stat(folder).st_uid
    try:
        return pwd.getpwuid(owner).pw_name
    except KeyError:
        return str(owner)
