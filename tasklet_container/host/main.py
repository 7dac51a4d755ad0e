"""A host's entry: `python -P -m tasklet_container.host.main SOCKET JOURNAL NAME`."""

import os
import sys

from tasklet_container.host import importer
from tasklet_container.model.environment import CODE_VARIABLE

if CODE_VARIABLE not in os.environ:
    from tasklet_container.host.spare import wait_for_code

    os.environ[CODE_VARIABLE] = wait_for_code(int(sys.argv[1]))

# At the top level, because a `multiprocessing` child that is spawned imports this module again.
CODE = importer.install_from_environment()

if __name__ == "__main__":
    from tasklet_container.host.server import serve

    serve(CODE, *map(int, sys.argv[1:3]))
