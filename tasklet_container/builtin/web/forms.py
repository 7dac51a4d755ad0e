"""The run-now form, made from a tasklet's typed parameters, and what a filled one asks for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from starlette.datastructures import FormData

from tasklet_container import InvalidInput

from ...model.arguments import shape_words, whole_shape
from ...model.checks import Misfit, apply_at, make_check
from ...model.durations import to_seconds
from ...model.secrets import is_secret, mask
from ...model.tasklets import Parameter, Shape

#: Errors are kept by the name of their field. This is the name for one that belongs to no field.
WHOLE_FORM = ""
_CONTROLS = {
    "str": "line", "any": "line", "date": "date", "datetime": "datetime-local", "dict": "textarea",
    "record": "textarea", "bool": "select", "choice": "select",
}  # fmt: skip
_HINTS = {
    "list": "Separate items with commas, or write JSON.",
    "dict": "A JSON object.",
    "record": "A JSON object.",
}
#: What an empty field can be made to stand for.
_BLANKS = {"none": None, "empty text": "", "an empty list": list[Any]()}


class Field(NamedTuple):
    name: str
    control: str
    type: str
    required: bool
    default: str
    #: The words for each value that can be chosen.
    choices: dict[str, str]
    #: What it may mean to leave the field empty. The first holds unless another is chosen.
    blanks: list[str]
    help: str


@contextmanager
def noting(errors: dict[str, str], field: str) -> Iterator[None]:
    """Puts a refusal beside its field, and goes on, so that all mistakes are shown at once."""
    try:
        yield
    except (InvalidInput, Misfit) as error:
        errors[field] = str(error)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parameters(tasklet: dict[str, Any]) -> list[Parameter]:
    return msgspec.convert(tasklet["parameters"], list[Parameter])


def _must_be_given(parameter: Parameter) -> bool:
    return parameter.required and parameter.passing in ("either", "keyword")


def _choices(shape: Shape) -> dict[str, str]:
    choices = {
        _text(each): _text(each) for each in ((True, False) if shape.kind == "bool" else shape.choices)
    }
    for name, value in shape.aliases:
        choices[_text(value)] = f"{choices.pop(name)} ({value})"
    return choices


def _blanks(parameter: Parameter) -> list[str]:
    shape, default = whole_shape(parameter), parameter.default
    possible = {
        "the default": not _must_be_given(parameter),
        "not given": _must_be_given(parameter) and not shape.optional,
        "none": shape.optional and (parameter.required or default is not None),
        "empty text": shape.kind == "str" and default != "",
        "an empty list": shape.kind == "list" and parameter.passing != "*" and default != [],
    }
    return [words for words, is_possible in possible.items() if is_possible]


def fields_of(tasklet: dict[str, Any]) -> list[Field]:
    fields = []
    for parameter in _parameters(tasklet):
        name, shape, blanks = parameter.name, whole_shape(parameter), _blanks(parameter)
        control, choices = _CONTROLS.get(shape.kind, "text"), _choices(shape)
        is_hidden = is_secret(name) or () in parameter.secrets
        default = "" if parameter.default is None else _text(mask({name: parameter.default})[name])
        fields.append(
            Field(
                name, "password" if is_hidden and shape.kind != "bool" else control,
                "" if shape.kind == "choice" else shape_words(shape), blanks[0] == "not given",
                choices.get(default, default), choices, blanks, parameter.help or _HINTS.get(shape.kind, ""),
            )
        )  # fmt: skip
    return fields


def read_run_form(tasklet: dict[str, Any], form: FormData) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters for `submit`, and what is wrong with each field."""
    typed = {key: str(value) for key, value in form.items() if value}
    arguments: dict[str, Any] = {}
    errors: dict[str, str] = {}
    for parameter in _parameters(tasklet):
        name = parameter.name
        text, zone = typed.pop(f"arg.{name}", ""), typed.get(f"zone.{name}", "").strip()
        blank = typed.pop(f"blank.{name}", _blanks(parameter)[0])
        with noting(errors, f"arg.{name}"):
            if text:
                value = _checked(parameter, text)
                if zone and whole_shape(parameter).kind == "datetime":
                    text = _in_zone(value, zone)
                arguments |= value if parameter.passing == "**" else {name: text}
            elif blank in _BLANKS:
                arguments[name] = _BLANKS[blank]
            elif _must_be_given(parameter):
                raise InvalidInput(f"{name} is missing")
    if gone := dict.fromkeys(key.partition(".")[2] for key in typed if key.startswith(("arg.", "blank."))):
        errors[WHOLE_FORM] = (
            f"Nothing was run: {tasklet['name']} no longer takes {', '.join(gone)}. This is its form now."
        )
    with noting(errors, "delay"):
        to_seconds((delay := typed.get("delay", "").strip()) or 0)
    return {"kwargs": arguments, "options": {"delay": delay or None}}, errors


def _checked(parameter: Parameter, text: str) -> Any:
    try:
        return apply_at(parameter.name, make_check(whole_shape(parameter)), text, None)
    except Misfit as misfit:
        if parameter.secrets:
            misfit.got = ()
        raise


def _in_zone(text: str, zone: str) -> str:
    moment = datetime.fromisoformat(text)
    try:
        moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone))
    except (LookupError, ValueError, OSError):
        raise InvalidInput(f"There is no zone {zone[:60]!r}. Write one like Europe/Berlin or UTC") from None
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise InvalidInput(f"The clocks of {zone} show this time twice or never. Give it in UTC")
    return moment.isoformat()
