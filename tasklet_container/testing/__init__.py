"""Test a plugin on the real store, scheduler and dispatch rules, in one process and on a fake clock."""

from .sandbox import Sandbox

__all__ = ["Sandbox"]
