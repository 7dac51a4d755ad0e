"""A settings file as a tree of texts that remember their lines."""

from __future__ import annotations

from msgspec import Struct

from ..model.errors import LoadError
from ..model.secrets import mask_text


class Element(Struct, frozen=True):
    #: A scalar is its text as written; an unquoted `null`, `~` or nothing is None.
    value: str | list[Element] | dict[str, Element] | None
    file: str
    line: int
    #: The key that it stands under, for messages.
    key: str = "the file"
    key_line: int = 1
    #: The parts of a scalar that `${file:}` has read.
    from_files: tuple[str, ...] = ()

    def read_from_files(self) -> list[str]:
        """Every text that `${file:}` has read, here or below. Each is a secret, whatever its key."""
        below = self.value.values() if isinstance(self.value, dict) else self.value
        items = () if below is None or isinstance(below, str) else below
        return [*self.from_files, *(text for item in items for text in item.read_from_files())]

    def error(self, cause: str) -> LoadError:
        return LoadError(cause, self.file, self.line)

    def key_error(self, cause: str) -> LoadError:
        return LoadError(cause, self.file, self.key_line)

    def must_be(self, expected: str) -> LoadError:
        if isinstance(self.value, str):
            got = repr(mask_text(self.value, self.from_files)[:100])
        else:
            got = (
                "nothing" if self.value is None else "a list" if isinstance(self.value, list) else "a mapping"
            )
        return self.error(f"{self.key} must be {expected}, got {got}")
