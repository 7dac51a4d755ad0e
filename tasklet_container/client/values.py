"""The durable values of a plugin or an actor."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

from .steps import Ask, Steps, awaitable, block_on, blocking

if TYPE_CHECKING:
    from .container import Container


class Values(MutableMapping[str, Any]):
    """Reads are copies, and assignment commits."""

    def __init__(self, container: Container, scope: dict[str, Any]) -> None:
        self._container, self._scope = container, scope

    def _copy(self) -> Steps[dict[str, Any]]:
        return dict((yield Ask(self._container, "values", **self._scope)))

    copy, acopy = blocking(_copy), awaitable(_copy)

    def _get(self, name: str, default: Any = None) -> Steps[Any]:
        return (yield Ask(self._container, "values", name=name, **self._scope)).get(name, default)

    aget = awaitable(_get)

    def __getitem__(self, name: str) -> Any:
        return self._container.request("values", name=name, **self._scope)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def _update(self, other: Any = (), /, **named: Any) -> Steps[None]:
        """All in one commit."""
        given = dict(other, **named)
        if unnamed := [key for key in given if not isinstance(key, str)]:
            raise TypeError(f"values are named by text, not by {unnamed[0]!r}")
        yield Ask(self._container, "values.set", given=given, **self._scope)

    def update(self, other: Any = (), /, **named: Any) -> None:
        block_on(self._update(other, **named))

    aupdate = awaitable(_update)

    def _delete(self, name: str, /) -> Steps[None]:
        if not (yield Ask(self._container, "values.delete", name=name, **self._scope)):
            raise KeyError(name)

    def __delitem__(self, name: str) -> None:
        block_on(self._delete(name))

    adelete = awaitable(_delete)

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
