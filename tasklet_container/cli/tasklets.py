"""The program `tasklets`: commands for a home and its container."""

from .program import launch


def main() -> int:
    return launch("tasklets")
