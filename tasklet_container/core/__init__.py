"""The container's decisions. Nothing here waits: there is no event loop, thread, socket or clock."""
