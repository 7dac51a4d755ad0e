"""`tasklets systemd`."""

import os
import pwd
import sys
from math import ceil

from ...config.container import load_container_settings
from ...container.discovery.uv import TIME_LIMIT
from ...model.errors import InvalidInput
from ..context import Context

_MARGIN = 15


def unit(context: Context, user: bool) -> None:
    home, program = context.home, os.path.abspath(sys.argv[0])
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
        "[Install]",
        f"WantedBy={'default' if user else 'multi-user'}.target",
    ]
    context.show({"unit": "\n".join([*lines, ""])}, lines)


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _owner(folder: str) -> str:
    """Not whoever asks, who may be root under sudo."""
    owner = os.stat(folder).st_uid
    try:
        return pwd.getpwuid(owner).pw_name
    except KeyError:
        return str(owner)
