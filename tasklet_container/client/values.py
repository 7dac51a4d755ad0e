"""The durable values of a plugin or an actor."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .container import Container


class Values(MutableMapping[str, Any]):
    """Reads are copies, and assignment commits."""

    def __init__(self, container: Container, scope: dict[str, Any]) -> None:
        self._container, self._scope = container, scope

    def copy(self) -> dict[str, Any]:
        return dict(self._container.request("values", **self._scope))

    def __getitem__(self, name: str) -> Any:
        return self._container.request("values", name=name, **self._scope)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, other: Any = (), /, **named: Any) -> None:
        """All in one commit."""
        given = dict(other, **named)
        if unnamed := [key for key in given if not isinstance(key, str)]:
            raise TypeError(f"values are named by text, not by {unnamed[0]!r}")
        self._container.request("values.set", given=given, **self._scope)

    def __delitem__(self, name: str) -> None:
        if not self._container.request("values.delete", name=name, **self._scope):
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def items(self) -> ItemsView[str, Any]:
        return self.copy().items()

    def values(self) -> ValuesView[Any]:
        return self.copy().values()

    def __repr__(self) -> str:
        return f"Values({self.copy()!r})"
