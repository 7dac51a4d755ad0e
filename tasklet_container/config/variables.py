"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` in a setting's text."""

import os
import re
from collections.abc import Iterator

from ..model.errors import InvalidInput
from ..model.secrets import Secret
from .files import read_file

_REFERENCE = re.compile(r"(\$\$\{|\$\{[^}]*\}?)")


def expand(text: str, root: str, limit: int) -> Iterator[str]:
    """The text in pieces, so that the caller can stop one that grows too long. A file's is a `Secret`."""
    for index, piece in enumerate(_REFERENCE.split(text)):
        yield _look_up(piece, root, limit) if index % 2 else piece


def _look_up(reference: str, root: str, limit: int) -> str:
    if reference == "$${":
        return "${"
    if match := re.fullmatch(r"\$\{file:([^\0]+)\}", reference):
        try:
            data = read_file(os.path.join(root, os.path.expanduser(match[1])), limit)
            return Secret(data.decode("utf-8-sig").rstrip("\r\n"))
        except OSError as error:
            raise InvalidInput(f"cannot read {match[1][:200]!r}: {error.strerror}") from None
        except UnicodeError:
            raise InvalidInput(f"{match[1][:200]!r} is not UTF-8 text") from None
    match = re.fullmatch(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?\}", reference)
    if not match:
        raise InvalidInput("write a reference as ${NAME} or ${file:PATH}, and a literal ${ as $${")
    name, default = match.groups()
    value = os.environ.get(name) if default is None else os.environ.get(name) or default
    if value is None:
        raise InvalidInput(f"${{{name[:100]}}} is not set in the container's environment")
    if re.search("[\ud800-\udfff]", value):
        raise InvalidInput(f"${{{name[:100]}}} is not UTF-8 text")
    return value
