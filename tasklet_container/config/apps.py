"""`apps:` in `profile.yaml`: existing packages that are plugins where they lie."""

from msgspec import Struct

from . import readers as read
from .elements import Element

_module = read.matching(r"[^\W\d]\w*(\.\w+)*", "a module's name as in an import line, such as shop.tasks")


class AppSettings(Struct, frozen=True):
    """Its paths are as written. A relative one starts at the home."""

    path: str
    #: Where it is declared, for messages.
    file: str
    line: int
    modules: list[str] = []
    django: str | None = None
    venv: str | None = None
    cwd: str | None = None


def read_app(element: Element) -> AppSettings:
    folders = dict.fromkeys(("path", "venv", "cwd"), read.text)
    values = read.fields(element, {**folders, "modules": read.list_of(_module), "django": _module})
    if "path" not in values:
        raise element.key_error(f"the app {element.key} needs path: the folder that holds its packages")
    if not (values.get("modules") or "django" in values):
        raise element.key_error(
            f"the app {element.key} needs modules: those with its tasklets, or django: its settings module"
        )
    return AppSettings(file=element.file, line=element.key_line, **values)
