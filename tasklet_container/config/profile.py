"""`profile.yaml`: a profile's plugins, pools, settings and environment."""

import os
from typing import Any

from msgspec import Struct, field

from ..model.home import Home
from ..model.secrets import secrets_in
from . import readers as read
from .apps import AppSettings, read_app
from .document import load_document
from .elements import Element
from .overrides import Override, read_override

DEFAULT_POOLS = {"scheduled": 4, "on_demand": 8}


class ProfileSettings(Struct, frozen=True):
    plugins: list[str] = []
    extensions: list[str] = []
    apps: dict[str, AppSettings] = {}
    pools: dict[str, int] = field(default_factory=DEFAULT_POOLS.copy)
    processes: dict[str, int] = {}
    max_memory: int | None = None
    reload: bool = True
    autostart: bool = True
    env: dict[str, str] = {}
    #: By plugin. Scalars are texts as written, which the host converts by annotation.
    settings: dict[str, dict[str, Any]] = {}
    #: The values in `settings` and `env` that are named like secrets, and all that `${file:}` has read.
    secrets: list[str] = []
    tasklets: dict[str, Override] = {}
    #: Apprise URLs that hear of this profile's problems, from `alerts.notify`.
    notify: list[str] = []


def load_profile_settings(home: Home, name: str, limit: int) -> ProfileSettings:
    """`limit` is the most bytes that the file may have."""
    document = load_document(home, os.path.join(home.profile(name), "profile.yaml"), limit)
    values = read.fields(
        document,
        {
            "plugins": read.list_of(lambda element: "*" if element.value == "*" else read.name(element)),
            "extensions": read.list_of(read.name),
            "apps": read.mapping_of(read_app, read.name),
            "pools": read.mapping_of(read.whole(1, 10_000), read.name),
            "processes": read.mapping_of(read.whole(1, 256), read.name),
            "max_memory": read.or_off(read.size),
            "reload": read.flag,
            "autostart": read.flag,
            "env": variables,
            "alerts": lambda element: read.fields(element, {"notify": read.receivers}),
            "settings": read.mapping_of(read.mapping_of(read.as_written), read.name),
            "tasklets": read.mapping_of(read_override, read.name),
        },
    )
    values.setdefault("plugins", ["*"] if name == "default" else [])
    values |= values.pop("alerts", {})
    values["pools"] = DEFAULT_POOLS | values.get("pools", {})
    # Plugins' names are left out, or one named `token_refresh` would have every setting masked.
    secrets = set(secrets_in([values.get("env"), *values.get("settings", {}).values()]))
    return ProfileSettings(
        **values, secrets=sorted(secrets.union(document.read_from_files(), values.get("notify", ())))
    )


def _variable(element: Element) -> str:
    if not isinstance(element.value, str) or "\0" in element.value:
        raise element.error(
            f'{element.key} must be text, with no NUL character; write "" for an empty variable'
        )
    return element.value


variables = read.mapping_of(_variable, read.matching(r"[^=\0\s]+", "a variable's name"))
