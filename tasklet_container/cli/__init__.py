"""The programs `tell` and `tasklets`."""
