"""The one command table, which serves `tell`, `tasklets`, the Python client and HTTP."""
