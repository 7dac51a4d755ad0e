"""Where `enqueue` writes, so that it needs no container: files in the home, or a table in PostgreSQL."""
