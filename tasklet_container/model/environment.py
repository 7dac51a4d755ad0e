"""Variables that the container and its hosts pass on to their child processes, and that of sudo."""

#: Names the file that holds a host's `Code`.
CODE_VARIABLE = "TASKLETS_CODE"
#: The job's id, for the processes that a run starts.
JOB_VARIABLE = "TASKLETS_JOB"
#: Marks a run's descendants, so that those whose parent has exited can still be found.
RUN_VARIABLE = "TASKLETS_RUN"
#: The parameter, and so the variable, that tells each copy of a service its number.
COPY_VARIABLE = "TASKLET_COPY"


def by_sudo(user: str) -> str:
    """How jobs and the audit trail name the user in SUDO_USER."""
    return f"sudo by {user}"
