"""The process that `tasklets start --detach` leaves running."""

import sys

from ..container.main import run
from ..model.errors import ContainerError
from ..model.home import Home

if __name__ == "__main__":
    try:
        run(Home(sys.argv[1]), echo=False)
    except ContainerError as error:
        print(error, file=sys.stderr)
        sys.exit(error.code)
