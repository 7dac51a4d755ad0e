"""A caller's arguments, matched to a tasklet's description without the plugin's code."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from .checks import Misfit, apply_at, make_check, unchanged_types, unknown_name
from .errors import InvalidInput
from .secrets import mark_secrets
from .tasklets import Parameter, Shape, Tasklet


class Binder:
    """Made once for a tasklet. The shape of `*args` or `**kwargs` is that of one item."""

    def __init__(self, tasklet: Tasklet) -> None:
        self._name = tasklet.name
        named = [p for p in tasklet.parameters if p.passing in ("either", "keyword")]
        self._checks = {p.name: make_check(p.shape) for p in named}
        self._unchanged = {p.name: unchanged_types(p.shape) for p in named}
        self._positional = [p.name for p in named if p.passing == "either"]
        self._required = [p.name for p in named if p.required]
        rest = {p.passing: (p.name, make_check(whole_shape(p))) for p in tasklet.parameters if p not in named}
        self._more_args, self._more_kwargs = rest.get("*"), rest.get("**")
        self._secrets = secret_paths(tasklet)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], cwd: str | None = None) -> dict[str, Any]:
        """One JSON object by parameter name, holding only what the caller gave."""
        bound = {**kwargs}
        unchanged = self._unchanged
        others = None
        try:
            for name, value in kwargs.items():
                if name not in unchanged:
                    others = others or {}
                    others[name] = bound.pop(name)
                elif type(value) not in unchanged[name]:
                    bound[name] = apply_at(name, self._checks[name], value, cwd)
            if others:
                self._bind_others(others, bound, cwd)
            if args:
                self._bind_positional(args, bound, cwd)
        except Misfit as misfit:
            raise InvalidInput(f"{self._name}: {misfit.hiding(self._secrets)}") from None
        for name in self._required:
            if name not in bound:
                missing = [each for each in self._required if each not in bound]
                verb = "is" if len(missing) == 1 else "are"
                raise InvalidInput(f"{self._name}: {', '.join(missing)} {verb} missing")
        return mark_secrets(bound, self._secrets) if self._secrets else bound

    def accepts(self, bound: Mapping[str, Any]) -> bool:
        """Whether an object that `bind` has made, maybe for another version of the tasklet, fits this one."""
        checks = self._checks | dict(filter(None, (self._more_args, self._more_kwargs)))
        if not set(self._required) <= bound.keys() <= checks.keys():
            return False
        try:
            for name, value in bound.items():
                checks[name](value, None)
        except Misfit:
            return False
        return True

    def _bind_positional(self, args: Sequence[Any], bound: dict[str, Any], cwd: str | None) -> None:
        most = len(self._positional)
        if len(args) > most:
            if self._more_args is None:
                limit = f"at most {most} ({', '.join(self._positional)})" if most else "none"
                raise Misfit(f"too many arguments by position: got {len(args)}, and it takes {limit}")
            name, check = self._more_args
            if name in bound:
                raise Misfit("is given twice").at(name)
            bound[name] = apply_at(name, check, list(args[most:]), cwd)
        for name, value in zip(self._positional, args, strict=False):
            if name in bound:
                raise Misfit("is given twice").at(name)
            bound[name] = apply_at(name, self._checks[name], value, cwd)

    def _bind_others(self, others: dict[str, Any], bound: dict[str, Any], cwd: str | None) -> None:
        # Forms, bulk submits and schedules have only names, so `*args` can be given by its name too.
        if self._more_args and self._more_args[0] in others:
            name, check = self._more_args
            bound[name] = apply_at(name, check, others.pop(name), cwd)
        if others:
            if self._more_kwargs is None:
                raise self._unknown(next(iter(others)))
            name, check = self._more_kwargs
            bound[name] = check(others, cwd)

    def _names(self) -> list[str]:
        return [*self._checks, *(self._more_args[:1] if self._more_args else ())]

    def _unknown(self, name: str) -> InvalidInput:
        return InvalidInput(f"{self._name} {unknown_name('parameter', name, self._names())}")

    def split_words(self, words: list[str]) -> tuple[list[str], dict[str, str]]:
        """Sort `ARG ... NAME=VALUE ...`. A dash in a name stands for an underscore."""
        args: list[str] = []
        kwargs: dict[str, str] = {}
        for word in words:
            written, equals, value = word.partition("=")
            if not (equals and re.fullmatch(r"[^\W\d][\w-]*", written)):
                args.append(word)
                continue
            name = written.replace("-", "_")
            if name not in self._names():
                if self._more_kwargs is None:
                    raise self._unknown(written)
                name = written
            if name in kwargs:
                raise InvalidInput(f"{self._name}: {name[:100]} is given twice")
            kwargs[name] = value
        return args, kwargs


def unchecked(tasklet: Tasklet, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments that `Binder` has refused, by name as far as they go, with their secrets marked."""
    names = [p.name for p in tasklet.parameters if p.passing == "either"]
    names = list(takewhile(lambda name: name not in kwargs, names))
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    if surplus := args[len(names) :]:  # No parameter says whether these are secrets, so they may be.
        given["(further arguments)"] = mark_secrets(surplus, [()])
    return dict(mark_secrets(given, secret_paths(tasklet)))


def secret_paths(tasklet: Tasklet) -> list[tuple[str | None, ...]]:
    """The keys that lead to each part of a bound object that is annotated as a secret."""
    return [
        (p.name, None, *path) if p.passing in ("*", "**") else (p.name, *path)
        for p in tasklet.parameters
        for path in p.secrets
    ]


def whole_shape(parameter: Parameter) -> Shape:
    """The shape of what a bound object holds under the parameter's name."""
    if parameter.passing in ("*", "**"):
        return Shape("list" if parameter.passing == "*" else "dict", item=parameter.shape)
    return parameter.shape


def shape_words(shape: Shape) -> str:
    """Such as `int`, `list[path]`, `csv|json` or `date|none`."""
    words: str = shape.kind
    if shape.kind == "choice":
        words = "|".join(map(str, shape.choices))
    elif shape.kind == "record":
        words = "{" + ", ".join(map(_parameter_words, shape.fields)) + "}"
    elif shape.item and shape.item.kind != "any":
        words += f"[{shape_words(shape.item)}]"
    return f"{words}|none" if shape.optional and shape.kind != "any" else words


def signature(tasklet: Tasklet) -> str:
    """The caller's parameters, such as `(table: str, days: int = 30)`."""
    return f"({', '.join(map(_parameter_words, tasklet.parameters))})"


def _parameter_words(parameter: Parameter) -> str:
    stars = parameter.passing if parameter.passing in ("*", "**") else ""
    words = stars + parameter.name
    if parameter.shape.kind != "any":
        words += f": {shape_words(parameter.shape)}"
    if not parameter.required and not stars:
        known = parameter.default is not None or parameter.shape.optional
        words += f" = {msgspec.json.encode(parameter.default).decode() if known else '...'}"
    return words
