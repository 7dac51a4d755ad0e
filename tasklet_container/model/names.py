"""The three ways to name a tasklet: `plugin.function`, `function` alone, and `module:function`."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .errors import InvalidInput
from .tasklets import Tasklet

#: The attribute of a function in which the decorators keep their record.
DECLARATION = "_tasklet_declaration"


def function_of_django_task(value: Any) -> Any:
    """None for anything but a `Task` of `django.tasks`. It imports nothing, and wakes no lazy proxy."""
    task_class = getattr(sys.modules.get("django.tasks"), "Task", None)
    return value.func if task_class and issubclass(type(value), task_class) else None


def declared_name(function: object) -> str | None:
    declared = getattr(function, DECLARATION, None)
    return declared.fields.get("name") if declared else None


def name_of(function: Callable[..., Any]) -> str:
    """A caller knows which module a function comes from, but not which plugin has loaded it."""
    name = declared_name(function) or str(getattr(function, "__name__", "<unnamed>"))
    if not callable(function) or isinstance(function, type) or name.startswith("<"):
        raise InvalidInput(f"A tasklet is given by its name or its function, got {function!r:.100}")
    module = getattr(function, "func", function).__module__
    if module == "__main__":
        module = os.path.basename(getattr(sys.modules[module], "__file__", "")).removesuffix(".py")
    return f"{module}:{name}"


def plugin_in(name: str) -> str | None:
    """The plugin that the name points to, if it says."""
    plugin, dot, _ = name.partition(".")
    return plugin if dot and ":" not in name else None


def matching(name: str, tasklets: Iterable[Tasklet]) -> list[Tasklet]:
    module, _, function = name.rpartition(":")
    path = os.sep + module.replace(".", os.sep)
    files = (f"{path}.py", os.path.join(path, "__init__.py")) if module else ""
    return [
        each
        for each in tasklets
        if each.name == name or (function in short_names(each.name) and each.file.endswith(files))
    ]


def short_names(name: str) -> tuple[str, str]:
    """A full name without its plugin, and the function alone. They differ for `plugin.app.function`."""
    return name.partition(".")[2], name.rpartition(".")[2]
