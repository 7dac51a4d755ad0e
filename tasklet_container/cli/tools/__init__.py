"""Commands for writing, shipping and deploying plugins, which need no running container."""
