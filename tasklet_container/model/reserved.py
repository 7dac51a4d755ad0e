"""The JSON objects that stand for what JSON lacks. `tell` imports this file, so it stays light.

Each has one member, under a reserved key. The container passes them on like any other object.
"""

from binascii import a2b_base64, b2a_base64

#: Its value is in base64.
BYTES_KEY = "$tasklets.bytes"
#: Its value is masked wherever it is shown.
SECRET_KEY = "$tasklets.secret"
#: A JSON text without this holds neither.
RESERVED = b'{"$tasklets.'


def bytes_as_json(data: bytes) -> dict[str, str]:
    return {BYTES_KEY: b2a_base64(data, newline=False).decode()}


def bytes_of(value: object) -> bytes | None:
    """The bytes that a JSON value stands for, if it stands for any."""
    if type(value) is not dict or len(value) != 1 or type(text := value.get(BYTES_KEY)) is not str:
        return None
    try:
        return a2b_base64(text, strict_mode=True)
    except ValueError:
        return None
