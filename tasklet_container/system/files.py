"""A nameless file in memory, to share with a child process. The container's entry imports this file."""

import os
from io import FileIO


def shared_file(label: str) -> FileIO:
    # A Python built for old C libraries, as conda-forge's is, lacks this call even on Linux.
    if hasattr(os, "memfd_create"):
        return FileIO(os.memfd_create(label), "r+")
    import tempfile

    # A file in memory costs no disk writes, and still works when the disk is full.
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryFile(buffering=0, dir=in_memory)
