"""The JSON objects that stand for what JSON lacks. `tell` imports this file, so it stays light.

Each has one member, under a reserved key. The container passes them on like any other object.
"""

import os
from binascii import a2b_base64, b2a_base64

#: Its value is in base64.
BYTES_KEY = "$tasklets.bytes"
#: Its value is masked wherever it is shown.
SECRET_KEY = "$tasklets.secret"
#: A path that is not UTF-8. Its value has one character for each byte, as Latin-1 does.
PATH_KEY = "$tasklets.path"
#: A JSON text without this holds none of them.
RESERVED = b'{"$tasklets.'


def bytes_as_json(data: bytes) -> dict[str, str]:
    return {BYTES_KEY: b2a_base64(data, newline=False).decode()}


def path_as_json(path: str) -> str | dict[str, str]:
    try:
        path.encode()
    except UnicodeEncodeError:
        return {PATH_KEY: os.fsencode(path).decode("latin-1")}
    return path


def bytes_of(value: object) -> bytes | None:
    """The bytes that a JSON value stands for, if it stands for any."""
    if not isinstance(value, dict) or len(value) != 1 or type(text := value.get(BYTES_KEY)) is not str:
        return None
    try:
        return a2b_base64(text, strict_mode=True)
    except ValueError:
        return None
