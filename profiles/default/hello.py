from tasklet_container import Monitor, hung_after, run_cron


@run_cron("30 2 * * *")
@hung_after(minutes=5)
def count(monitor: Monitor, to: int = 20) -> str:
    """Count slowly: every night at 02:30, and whenever you say so."""
    for _ in monitor.track(range(to), "Counting"):
        monitor.sleep("100ms")
    return f"Counted to {to}"
