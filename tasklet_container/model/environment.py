"""Variables that the container and its hosts pass on to their child processes."""

#: Names the file that holds a host's `Code`.
CODE_VARIABLE = "TASKLETS_CODE"
#: Marks a run's descendants, so that those whose parent has exited can still be found.
JOB_VARIABLE = "TASKLETS_JOB"
