"""`tasklets init`."""

import os
import shlex
from contextlib import suppress

from ...model.home import Home
from ..context import Context

_SETTINGS = """\
# The container's settings. Every key is optional, and a change takes effect at the next start.

# The web admin, on 127.0.0.1. `tasklets web` prints its sign-in address. Remove this to turn it off.
web:
  port: 7656
  # trigger_token: "${TRIGGER_TOKEN}"   # lets other systems start triggers, and nothing else

# remote: {port: 7657}                  # lets other machines in, over TLS; see: tasklets token create

# timezone: Europe/Berlin               # for schedules; by default this machine's

# store: postgresql://user@host/jobs    # by default SQLite in .tasklets/; needs the `postgres` extra

# keep: {succeeded: 7d, failed: 30d, jobs: 1000000, bytes: 5GB}   # how much history

# queues: [emails]                      # made at start

# calendars:                            # which days are working days; by default Monday to Friday
#   default: {country: DE, subdivision: BY, holidays: [2027-12-24]}
"""
#: Git keeps no empty folder, and a clone without `profiles/` would be no home.
_FILES = {
    "tasklets.yaml": _SETTINGS,
    ".gitignore": ".tasklets/\n__pycache__/\n",
    "profiles/default/.gitkeep": "",
    "plugins/.gitkeep": "",
}


def init(context: Context, dir: str | None) -> None:
    home = Home(os.path.expanduser(dir or context.given_home or os.environ.get("TASKLETS_HOME") or "."))
    created = []
    for name, text in _FILES.items():
        path = os.path.join(home.root, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with suppress(FileExistsError), open(path, "x") as file:
            file.write(text)
            created.append(name.removesuffix(".gitkeep"))
    lines = [
        f"Made a home in {home.root}: {', '.join(created)}" if created else f"{home.root} is a home already"
    ]
    if ".gitignore" not in created and created:
        lines.append("Your .gitignore is unchanged. Add .tasklets/ to it: that folder holds the token.")
    lines += ["", "Drop a .py file into profiles/default/, or go on with:"]
    lines += [] if os.path.samefile(home.root, ".") else [f"  cd {shlex.quote(home.root)}"]
    lines += [
        "  tasklets new hello",
        "  tasklets install hello",
        "  tasklets start --detach",
        "  tell default list",
    ]
    context.show({"home": home.root, "created": created}, lines)
