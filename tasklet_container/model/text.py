"""Text for people to read. `tell` imports this file, so it imports nothing."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\n\t"}


def harmless(text: str) -> str:
    """Spell out the control characters, but newline and tab, so that they cannot drive a terminal.

    The same goes for the stand-ins for a path's bytes that are not UTF-8, which no page or file can hold.
    """
    if text.isprintable():
        return text
    return text.replace("\r\n", "\n").translate(_ESCAPES).encode(errors="backslashreplace").decode()


def text_of_error(error: BaseException) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception as trouble:
        return f"{type(error).__name__}, whose __str__ raised {type(trouble)}"


def format_place(path: tuple[str | int, ...]) -> str:
    """Where a part of a value is, such as `rows[3].price`."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step if step.isprintable() else repr(step):.60}"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`."""
    if seconds < 1:
        return f"{seconds * 1000:.3g}ms" if 1e-6 <= seconds < 0.9995 else f"{round(max(seconds, 0))}s"
    if seconds < 10:
        return f"{seconds:.3g}s"
    rest, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.1f} TB"


def cause_of_exit(code: int) -> str:
    """A negative code is the signal that ended the process."""
    from signal import Signals

    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {Signals(-code).name if -code in list(Signals) else f'signal {-code}'}"
