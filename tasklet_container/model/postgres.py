"""How the container and `enqueue` alike set up a connection to PostgreSQL."""

TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 3, "keepalives_interval": 1}
#: Every commit is synced: nodes and callers outlive a crash of the server, and have acted on what it would
#: take back.
SYNCED_COMMITS = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
