"""The three ways to name a tasklet: `plugin.function`, `function` alone, and `module:function`."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .errors import InvalidInput
from .tasklets import Tasklet

#: The attribute of a function in which the decorators keep their record.
DECLARATION = "_tasklet_declaration"


def name_of(function: Callable[..., Any]) -> str:
    """A caller knows which module a function comes from, but not which plugin has loaded it."""
    declared = getattr(function, DECLARATION, None)
    name = (declared and declared.fields.get("name")) or getattr(function, "__name__", "<unnamed>")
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
        if each.name == name or (each.name.partition(".")[2] == function and each.file.endswith(files))
    ]
