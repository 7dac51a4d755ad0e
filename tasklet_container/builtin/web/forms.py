"""The run-now form, made from a tasklet's typed parameters. The container converts and checks the text."""

import json
from typing import Any, NamedTuple

import msgspec
from starlette.datastructures import FormData

from tasklet_container import InvalidInput

from ...model.arguments import shape_words, whole_shape
from ...model.checks import Misfit, make_check
from ...model.secrets import is_secret, mask
from ...model.tasklets import Parameter, Shape

_CONTROLS = {
    "int": "integer", "float": "number", "decimal": "number", "date": "date", "datetime": "datetime-local",
    "dict": "textarea", "record": "textarea", "bool": "select", "choice": "select",
}  # fmt: skip
_HINTS = {
    "list": "Separate items with commas, or write JSON.",
    "dict": "A JSON object.",
    "record": "A JSON object.",
}


class Field(NamedTuple):
    name: str
    #: Its name in the form, where no parameter can be mistaken for an option.
    key: str
    control: str
    type: str
    required: bool
    default: str
    choices: list[str]
    help: str
    value: str


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parameters(tasklet: dict[str, Any]) -> list[Parameter]:
    return msgspec.convert(tasklet["parameters"], list[Parameter])


def fields_of(tasklet: dict[str, Any], typed: FormData) -> list[Field]:
    """`typed` is what was sent before, if it was refused. A secret is never sent back."""
    fields = []
    for parameter in _parameters(tasklet):
        name, shape, key = parameter.name, whole_shape(parameter), f"arg.{parameter.name}"
        control = _CONTROLS.get(shape.kind, "text")
        control = "password" if is_secret(name) and shape.kind != "bool" else control
        choices = [True, False] if shape.kind == "bool" else shape.choices
        fields.append(
            Field(
                name, key, control, shape_words(shape), _must_be_given(parameter) and not shape.optional,
                "" if parameter.default is None else _text(mask({name: parameter.default})[name]),
                [_text(choice) for choice in choices], parameter.help or _HINTS.get(shape.kind, ""),
                "" if control == "password" else str(typed.get(key, "")),
            )
        )  # fmt: skip
    return fields


def arguments_from(tasklet: dict[str, Any], form: FormData) -> dict[str, Any]:
    """A field left empty is an argument not given, or null where that is the only way to give none."""
    arguments: dict[str, Any] = {}
    for parameter in _parameters(tasklet):
        text = str(form.get(f"arg.{parameter.name}", ""))
        if text and parameter.passing == "**":
            try:
                arguments = make_check(Shape("dict"))(text, None) | arguments
            except Misfit as misfit:
                raise InvalidInput(f"{tasklet['name']}: {misfit.at(parameter.name)}") from None
        elif text:
            arguments[parameter.name] = text
        elif _must_be_given(parameter) and parameter.shape.optional:
            arguments[parameter.name] = None
    return arguments


def _must_be_given(parameter: Parameter) -> bool:
    return parameter.required and parameter.passing in ("either", "keyword")
