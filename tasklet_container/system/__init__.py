"""The operating system's processes: marking those of a run, finding them, and ending them."""
