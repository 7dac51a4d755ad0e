"""The fork server's entry: `python -P -m tasklet_container.host.main SOCKET LABEL`. Hosts are its forks."""

import os
import sys

from tasklet_container.host import importer
from tasklet_container.model.environment import CODE_VARIABLE

if __name__ == "__main__":
    from tasklet_container.host.fork_server import serve_forks

    serve_forks(int(sys.argv[1]))
elif CODE_VARIABLE in os.environ:  # A `multiprocessing` child that is spawned imports this module again.
    importer.install_from_environment()
