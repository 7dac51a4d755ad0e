"""The Python client. Everything here goes through the control socket."""
