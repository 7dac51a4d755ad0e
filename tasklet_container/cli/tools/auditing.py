"""The audit trail's entries for commands that work on the home's files, and need no container."""

import json
import os
from contextlib import closing

from ...config.container import load_container_settings
from ...model.environment import by_sudo
from ...model.errors import ContainerError
from ...model.home import Home
from ...store import audit
from ...store.database import open_database
from ...system.users import user_name
from .. import output


def entry(action: str, profile: str | None, **parameters: object) -> audit.Entry:
    asked_by = user_name(os.geteuid())
    if user := os.environ.get("SUDO_USER"):
        asked_by += f": {by_sudo(user)}"
    given = {name: value for name, value in parameters.items() if value}
    return audit.Entry(
        asked_by, action, profile, json.dumps(given, ensure_ascii=False).encode(errors="replace")
    )


def record(home: Home, action: str, profile: str, **parameters: object) -> None:
    """The change has been made, so a store that is away fails nothing. No store is made or upgraded."""
    try:
        if (url := load_container_settings(home).store) or os.path.exists(home.store):
            with closing(open_database(url or home.store)) as db:
                if "audit" in db.tables():
                    audit.record_apart(db, entry(action, profile, **parameters))
    except ContainerError as error:
        output.note(f"This is missing from the audit trail: {error}")
