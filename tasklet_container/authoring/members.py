"""Finding what a plugin defines: its own modules, one instance of each class, and their functions."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..model.annotations import resolve_annotation, signature_of
from ..model.checks import Misfit
from ..model.errors import InvalidInput
from .declarations import declaration_of, place_of, refusal
from .defaults import convert_settings
from .hooks import PROJECT

_FUNCTIONS = (FunctionType, MethodType, staticmethod, classmethod)


class Members:
    """`holders` are the modules, classes and instances that pluggy is to search for hooks.

    Modules that lie in one of `others`, which are other plugins, are never this plugin's own.
    `settings` is None for an extension: only its hooks apply, so only classes with hooks are made.
    """

    def __init__(self, target: object, settings: dict[str, Any] | None, others: Iterable[object]) -> None:
        self._settings = settings
        self.holders: list[object] = []
        self.functions: list[Any] = []
        if isinstance(target, ModuleType):
            self._add_package(target, [each.__name__ for each in others if isinstance(each, ModuleType)])
        elif type(target) is tuple:
            self._add_modules(target, {module.__name__ for module in target}.__contains__)
        elif isinstance(target, type):
            self._add_holder(self._holder_for(target))
        elif inspect.isroutine(target) or declaration_of(target):
            self.functions.append(target)
        else:
            self._add_holder(target)

    def _add_package(self, entry: ModuleType, others: list[str]) -> None:
        package = entry.__package__ or entry.__name__
        others = [other for other in others if not _lies_in(entry.__name__, other)]

        def is_own(module: object) -> bool:
            return _lies_in(module, package) and not any(_lies_in(module, other) for other in others)

        # A single file has no other modules, and looking at all would make a forked host copy their pages.
        loaded = list(sys.modules.items()) if entry.__package__ else []
        modules = [entry, *(m for name, m in loaded if is_own(name) and m and m is not entry)]
        self._add_modules(modules, is_own)

    def _add_modules(self, modules: Sequence[ModuleType], is_own: Callable[[object], bool]) -> None:
        self.holders += modules
        values = list({id(value): value for module in modules for value in vars(module).values()}.values())
        for value in values:
            declared = declaration_of(value)
            if (declared or issubclass(type(value), FunctionType)) and (
                is_own(getattr(value, "__module__", None)) or (declared and is_own(declared.module))
            ):
                self.functions.append(value)
            if type(value) is FunctionType:
                _refuse_hidden_tasklet(value, values)
        classes = [
            v for v in values if issubclass(type(v), type) and is_own(v.__module__) and any(_marked(v))
        ]
        if self._settings is None:
            classes = [cls for cls in classes if any(map(_is_hook, _marked(cls)))]
        for cls in classes:
            # The module's own instance is the one that its functions share state with.
            instances = [value for value in values if type(value) is cls]
            is_base = inspect.isabstract(cls) or any(cls in other.__mro__[1:] for other in classes)
            for holder in instances or ([] if is_base else [self._holder_for(cls)]):
                self._add_holder(holder)

    def _add_holder(self, holder: object) -> None:
        self.holders.append(holder)
        attributes = _attributes(holder if isinstance(holder, type) else type(holder))
        for name, value in attributes.items():
            if declaration_of(value) or (issubclass(type(value), _FUNCTIONS) and not name.startswith("__")):
                self.functions.append(getattr(holder, name))
            if type(value) is FunctionType:
                _refuse_hidden_tasklet(value, list(attributes.values()))

    def _holder_for(self, cls: Any) -> object:
        marked = list(_marked(cls))
        if marked and all(isinstance(each, staticmethod | classmethod) for each in marked):
            return cls
        arguments = {}
        try:
            for name, parameter in signature_of(cls).parameters.items():
                if name == "settings":
                    arguments[name] = convert_settings(
                        self._settings or {}, resolve_annotation(cls, parameter)
                    )
                elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
                    raise InvalidInput(
                        f"its constructor needs {name!r}, but can only be given settings; "
                        "give that a default, or make the instance yourself at the top level"
                    )
        except (InvalidInput, Misfit) as error:
            # A dataclass's constructor is generated, and so is in no file.
            is_written = os.path.isabs(place_of(cls.__init__)[0] or "")
            raise refusal(
                f"{cls.__name__}: {error}", cls.__init__ if is_written else (*marked, cls)[0]
            ) from None
        return cls(**arguments)


def _lies_in(module: object, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _attributes(cls: type) -> dict[str, Any]:
    return {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}


def _marked(cls: type) -> Iterator[Any]:
    """The class's tasklets and hook implementations."""
    for value in _attributes(cls).values():
        if declaration_of(value) or _is_hook(value):
            yield value


def _is_hook(value: object) -> bool:
    return issubclass(type(value), _FUNCTIONS) and hasattr(
        getattr(value, "__func__", value), f"{PROJECT}_impl"
    )


def _refuse_hidden_tasklet(wrapper: FunctionType, visible: list[Any]) -> None:
    """A decorator that omits `functools.wraps` would otherwise make a tasklet vanish without a word."""
    if wrapper.__closure__ and not declaration_of(wrapper):
        for cell in wrapper.__closure__:
            try:
                inner = cell.cell_contents
            except ValueError:
                continue
            if declaration_of(inner) and not any(inner is each for each in visible):
                cause = f"{wrapper.__qualname__} hides this tasklet; its decorator must use functools.wraps"
                raise refusal(cause, inner)
