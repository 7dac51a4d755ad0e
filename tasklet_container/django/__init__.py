"""For Django: the `django.tasks` back end, `manage.py tasklets`, and a project as an app."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backend import Backend

__all__ = ["Backend"]


def __getattr__(name: str) -> Any:
    """All but the back end also works with a Django that has no `django.tasks`."""
    if name != "Backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .backend import Backend

    return Backend
