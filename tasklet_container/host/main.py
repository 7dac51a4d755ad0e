"""A host's entry: `python -P -m tasklet_container.host.main SOCKET JOURNAL NAME`."""

import sys

from tasklet_container.host import importer

# At the top level, because a `multiprocessing` child that is spawned imports this module again.
CODE = importer.install_from_environment()

if __name__ == "__main__":
    from tasklet_container.host.server import serve

    serve(CODE, *map(int, sys.argv[1:3]))
