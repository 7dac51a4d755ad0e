"""The operating system's side: marking, finding and ending a run's processes, and watching sockets."""
