"""The management command `tasklets`."""
