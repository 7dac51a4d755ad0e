"""The program `tell`: commands for one profile."""

from .program import launch


def main() -> int:
    return launch("tell")
