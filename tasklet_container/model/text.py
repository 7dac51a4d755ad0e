"""Users' text on a terminal."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\n\t"}


def harmless(text: str) -> str:
    """Spell out the control characters, but newline and tab, so that they cannot drive a terminal."""
    return text if text.isprintable() else text.replace("\r\n", "\n").translate(_ESCAPES)
