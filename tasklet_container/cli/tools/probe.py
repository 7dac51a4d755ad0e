"""A process that imports one plugin as a host would, writes down what it found, and runs nothing.

python -P -m tasklet_container.cli.tools.probe FOLDER SECONDS
"""

import faulthandler
import os
import sys
from pathlib import Path

import msgspec

from ...host import importer, loading
from ...model import messages as m
from ...model.errors import LoadError


def main(folder: Path, seconds: float) -> None:
    code, answer = importer.install_from_environment(), m.Message()
    with open(folder / "stack", "w") as stack:
        faulthandler.dump_traceback_later(seconds, file=stack, exit=True)
        try:
            plugin = loading.load(code, msgspec.msgpack.decode((folder / "settings").read_bytes()))
            answer = m.Loaded.of([runnable.description for runnable in plugin.tasklets.values()])
        except LoadError as error:
            answer = m.LoadFailed(error.cause.encode(errors="replace").decode(), error.file, error.line)
        (folder / "answer").write_bytes(m.pack(answer))
        os._exit(0)  # Waits for no thread that the import started.


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
