"""A host: the process that has one plugin loaded, and runs its jobs."""
