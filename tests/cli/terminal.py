"""A program on a pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.support.rig import PROGRAMS, until


class Terminal:
    def __init__(self, rig, program, *words, columns=120):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        env = {name: value for name, value in rig.env.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            [PROGRAMS / program, *map(str, words)],
            stdin=slave, stdout=slave, stderr=slave, cwd=rig.home, start_new_session=True,
            env=env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )  # fmt: skip
        os.close(slave)
        self._seen, self._expected_up_to = b"", 0

    @property
    def raw(self):
        with suppress(OSError):  # The program has closed its end.
            while select.select([self._master], [], [], 0)[0] and (more := os.read(self._master, 1 << 16)):
                self._seen += more
        return self._seen.decode(errors="replace")

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.raw)

    def expect(self, text):
        """Wait for it to appear, after whatever was last expected."""
        with suppress(AssertionError):
            until(lambda: text in self.text[self._expected_up_to :] or self.process.poll() is not None)
        assert text in self.text[self._expected_up_to :], f"{text!r} did not appear in:\n{self.text}"
        self._expected_up_to = self.text.index(text, self._expected_up_to) + len(text)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        until(lambda: self.raw is not None and self.process.poll() is not None)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
