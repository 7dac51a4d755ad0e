"""Reading what `faulthandler` writes."""

import re
from itertools import dropwhile

#: The files of the frames that lead up to a tasklet, or to a plugin's import.
_MACHINERY = r"/(tasklet_container|asyncio|importlib)/|/threading\.py$"


def thread_in_dump(dump: str, thread: int | None) -> str | None:
    """One thread's part of what `faulthandler` wrote, with the source lines. None means the main thread."""
    address = r"\w+" if thread is None else f"0*{thread:x}"
    found = re.findall(rf"hread 0x{address}\b.*\n((?:  .*\n?)+)", dump)
    if not found:
        return None
    from traceback import StackSummary

    frames = [
        (file.encode().decode("unicode_escape"), int(line), function, None)
        for file, line, function in reversed(re.findall(r'File "(.*)", line (\d+) in (.*)', found[-1]))
        if not file.startswith("<frozen")
    ]
    from_the_plugin_on = list(dropwhile(lambda frame: re.search(_MACHINERY, frame[0]), frames))
    return "".join(StackSummary.from_list(from_the_plugin_on or frames).format())
