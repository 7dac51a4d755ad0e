"""Host processes: starting them, timing their runs, and ending them."""
