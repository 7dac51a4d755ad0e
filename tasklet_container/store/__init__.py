"""The truth: jobs and all that belongs to them, in SQLite or PostgreSQL. Each query is written once."""
