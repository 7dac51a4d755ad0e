"""The machine's users."""

import pwd
from functools import cache


@cache
def user_name(uid: int) -> str:
    """As a job's `asked_by` has it."""
    try:
        return f"user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"user {uid}"
