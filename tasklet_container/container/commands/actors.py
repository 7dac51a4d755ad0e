"""Commands about actors, and about the values of actors and plugins."""

import os
from typing import Any

from msgspec import json

from ...model.durations import to_seconds
from ...model.encoding import check_name
from ...model.errors import InvalidInput, Unavailable
from ...model.replies import ActorView
from ...model.secrets import mask
from ...store import actors, descriptions, values
from ...store.database import Database
from ...store.transaction import Transaction
from .call import Call, Timeout
from .deadline import Deadline
from .names import actor_id, loaded_profile, plugin_named
from .permissions import EVERY_ROLE, OPERATORS, READERS
from .run_waits import pause
from .table import command


def _with_hosts(call: Call, found: list[ActorView]) -> list[ActorView]:
    hosts = {actor: host.pid for actor, host in call.node.actors.hosts.items() if host.state != "gone"}
    return [each | {"pid": hosts.get(each["id"])} for each in found]


@command("actors", READERS)
async def list_actors(call: Call) -> list[ActorView]:
    """The live actors."""
    found = await call.read(actors.describe)
    return _with_hosts(call, [each for each in found if call.reach.covers(each["profile"])])


def _asks_to_create(given: Any) -> bool:
    return bool(given.create or given.exclusive or given.id is None)


@command("actor", EVERY_ROLE, names={"id": "actor"}, creates_if=_asks_to_create, audit="unless_by_a_job")
async def actor(
    call: Call,
    id: str | None = None,
    plugin: str | None = None,
    profile: str | None = None,
    create: bool = False,
    exclusive: bool = False,
    values: dict[str, Any] | None = None,
    idle: float | str | None = None,
) -> ActorView:
    """Get an actor or, with `create`, get or create it. With `exclusive` it must be new. No id makes one."""
    node = call.node
    for what, given in (("plugin", plugin), ("profile", profile)):
        if given is not None:
            check_name(given, f"a {what}'s name")
    if not (create or exclusive or id is None):
        return _with_hosts(
            call, [await call.read(lambda db: actors.matching(db, actor_id(id or ""), profile, plugin))]
        )[0]
    if plugin is None:
        raise InvalidInput("Name the plugin that the actor is to run")
    loaded = await loaded_profile(call, profile or "default")
    if plugin not in loaded.plugins and (loaded.name, plugin) not in await call.read(descriptions.plugins):
        await node.profiles.scan()
        plugin_named(loaded, plugin)
    if (
        (known := loaded.plugins.get(plugin))
        and known.error
        and not known.hosts.version
        and not call.store.is_shared
    ):
        raise Unavailable(f"Plugin {plugin} failed to load: {known.error}")
    name = _uuid() if id is None else actor_id(id)
    seconds, first = to_seconds(idle) if idle is not None else None, _encoded(call, values or {})

    def open_actor(tx: Transaction) -> ActorView:
        if not actors.describe(tx.db, name):
            actors.create(tx, name, loaded.name, plugin, seconds, call.settings.limits.actors, first)
        elif exclusive:
            raise InvalidInput(f"Actor {name!r} already exists")
        actors.use(tx, name, loaded.name, plugin)
        return actors.describe(tx.db, name)[0]

    found = await call.write(open_actor)
    node.actors.watch()
    return _with_hosts(call, [found])[0]


def _uuid() -> str:
    from uuid import UUID

    return str(UUID(bytes=os.urandom(16), version=4))


@command("actor.stop", OPERATORS, names={"id": "actor"})
async def stop(call: Call, id: str, force: bool = False, timeout: Timeout = None) -> bool:
    """It takes no more jobs, and ends after those it has; `force` cancels them. True once it is gone."""
    node, deadline = call.node, Deadline(call, timeout)
    await call.write(lambda tx: actors.stop(tx, actor_id(id), force))
    if (run := call.run) and run.assignment.actor == id:
        deadline = Deadline(call, 0)  # Its own job cannot wait for its end.
    while True:
        node.actors.watch()
        node.actors.sweep()
        changed = call.store.switches_changed.next()
        if not any(each["stopping"] for each in await deadline.read(lambda db: actors.describe(db, id))):
            return True
        if deadline.has_passed:
            return False
        await pause(call, changed, 0.1)


def _encoded(call: Call, given: dict[str, Any]) -> dict[str, bytes]:
    return {
        check_name(name, "a value's name"): call.encode(value, f"the value {name!r}")
        for name, value in given.items()
    }


def _scope(db: Database, profile: str, plugin: str | None, actor: str | None) -> str:
    if actor is not None:
        actors.require(db, actor_id(actor))
        return values.of_actor(actor)
    if plugin is None:
        raise InvalidInput("Name the plugin or the actor whose values these are")
    return values.of_plugin(profile, plugin)


@command("values", READERS)
async def read_values(
    call: Call,
    name: str | None = None,
    profile: str = "default",
    plugin: str | None = None,
    actor: str | None = None,
) -> dict[str, Any]:
    """A plugin's or an actor's values: all of them, or the one with `name`."""
    found = await call.read(lambda db: values.read(db, _scope(db, profile, plugin, actor), name))
    return mask(json.decode(json.encode(found))) if call.masks_secrets else found


@command("values.set", OPERATORS, audit="unless_by_a_job")
async def set_values(
    call: Call,
    given: dict[str, Any],
    profile: str = "default",
    plugin: str | None = None,
    actor: str | None = None,
) -> None:
    """Write several values at once."""
    encoded = _encoded(call, given)
    await call.write(lambda tx: values.write(tx, _scope(tx.db, profile, plugin, actor), encoded))


@command("values.delete", OPERATORS, audit="unless_by_a_job")
async def delete_value(
    call: Call, name: str, profile: str = "default", plugin: str | None = None, actor: str | None = None
) -> bool:
    """Whether there was such a value."""
    return await call.write(lambda tx: values.delete(tx, _scope(tx.db, profile, plugin, actor), name))
