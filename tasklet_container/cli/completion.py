"""What can come next on a command line, for the console and for shells."""

from __future__ import annotations

import os

from ..model.errors import ContainerError
from .context import Context
from .grammar import Parameter
from .parsing import Reading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    #: Words, each with a few words about it.
    Offers = dict[str, str]

#: A key press must not wait long for a container that is busy.
_WITHIN = 3


def _ask(context: Context, method: str, **parameters: Any) -> Any:
    return context.ask(method, within=_WITHIN, **parameters)


def profiles(context: Context) -> Offers:
    if context.url:
        return _named(context.request("status", _WITHIN)["profiles"])
    names = [
        each.name for each in os.scandir(context.home.profiles) if each.is_dir() and each.name[0] not in "._"
    ]
    return dict.fromkeys([*sorted(names), "system"], "")


def _tasklets(context: Context, _: Reading, start: str) -> Offers:
    """Bare names are offered too, once the start of one has been typed."""
    found = {each["name"]: each["doc"].partition("\n")[0] for each in _ask(context, "list")}
    if any(name.startswith(start) for name in found):
        return found
    bare = [name.partition(".")[2] for name in found]
    return {name: doc for name, doc in zip(bare, found.values(), strict=True) if bare.count(name) == 1}


def _parameters(context: Context, reading: Reading, start: str) -> Offers:
    tasklet, *given = reading.arguments
    offers = {}
    for each in _ask(context, "info", tasklet=tasklet)["parameters"]:
        name, shape = f"{each['name']}=", each.get("shape", {})
        if each.get("passing") in ("*", "**") or any(word.startswith(name) for word in given):
            continue
        if start.startswith(name):
            values = ("true", "false") if shape.get("kind") == "bool" else shape.get("choices", ())
            return {f"{name}{value}": "" for value in values}
        offers[name] = each.get("help") or shape.get("kind", "")
    return offers


def _zones() -> Offers:
    from zoneinfo import available_timezones

    return dict.fromkeys(sorted(available_timezones()), "")


def _named(found: list[dict[str, Any]], key: str = "name") -> Offers:
    return {each[key]: "" for each in found}


#: By `Parameter.completes`. Paths are left to the shell, which offers them when nothing else is offered.
SOURCES: dict[str, Callable[[Context, Reading, str], Offers]] = {
    "path": lambda *_: {},
    "zone": lambda *_: _zones(),
    "profile": lambda context, *_: profiles(context),
    "tasklet": _tasklets,
    "parameter": _parameters,
    "plugin": lambda context, *_: _named(_ask(context, "plugins")),
    "pool": lambda context, *_: _named(_ask(context, "status")["profiles"][0]["pools"]),
    "queue": lambda context, *_: _named(context.request("queues", _WITHIN)),
    "actor": lambda context, *_: _named(context.request("actors", _WITHIN), "id"),
}


def offers(program: str, words: list[str], start: str, home: str | None = None) -> Offers:
    """What can follow `words`, and begins with `start`. Without a container, only what the table knows."""
    reading = Reading(program, words)
    profile = reading.profile or reading.options.get("--profile", ["default"])[-1]
    try:
        found = _offers(Context(reading.common.get("--home", home), profile=profile), reading, start)
    except (ContainerError, OSError):
        return {}
    return {word: about for word, about in found.items() if word.startswith(start) and word.isprintable()}


def _offers(context: Context, reading: Reading, start: str) -> Offers:
    if reading.pending:
        return _values(context, reading, reading.pending, start)
    if start.startswith("-") and not reading.verbatim:
        spelling, equals, value = start.partition("=")
        if equals and (option := reading.known_options.get(spelling)):
            return {f"{spelling}={each}": "" for each in _values(context, reading, option, value)}
        return {spelling: option.help for spelling, option in reading.known_options.items()}
    if reading.needs_profile:
        return profiles(context)
    if reading.command is None:
        return reading.next_words()
    arguments = reading.command.arguments
    for argument in arguments[len(reading.arguments) :] or [each for each in arguments if each.many]:
        return _values(context, reading, argument, start)
    return {}


def _values(context: Context, reading: Reading, parameter: Parameter, start: str) -> Offers:
    if parameter.completes:
        return SOURCES[parameter.completes](context, reading, start)
    return dict.fromkeys(parameter.choices, "")


def split_unfinished(line: str) -> tuple[list[str], str]:
    """A line's whole words, and the start of the one that is being typed."""
    import shlex

    for closing in ("", '"', "'"):
        try:
            *words, last = shlex.split(f"{line}\0{closing}")
            return words, last.removesuffix("\0")
        except ValueError:
            continue
    return [], ""
