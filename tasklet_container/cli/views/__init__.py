"""Answers from the container, as lines for people."""
