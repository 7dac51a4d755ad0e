"""Turning schedule slots and settled files into jobs."""
