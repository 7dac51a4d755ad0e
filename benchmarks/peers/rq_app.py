"""An RQ worker, which forks for each job: `python -m benchmarks.peers.rq_app SOCKET GATE`."""

import sys

from redis import Redis
from rq import Worker

from ..gate import wait_at


def noop(n: int) -> int:
    return n


def work(socket: str, gate: str) -> None:
    # Jobs name this module. Imported here, it is already loaded in each fork.
    __import__(f"{__package__}.rq_app")
    worker = Worker(["default"], connection=Redis(unix_socket_path=socket), log_job_description=False)
    wait_at(gate)
    worker.work(logging_level="WARNING")


if __name__ == "__main__":
    work(*sys.argv[1:])
