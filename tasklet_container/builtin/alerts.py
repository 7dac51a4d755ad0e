"""Sends one alert or heartbeat, in a process of its own: JSON on stdin, and any error on stdout.

It is a program and not a tasklet, because a job needs the store, and the store may be the problem.
"""

import io
import json
import logging
import signal
import sys


def notify(url: str, title: str, body: str, kind: str) -> str | None:
    import apprise

    # Apprise gives its reasons only to its log.
    logging.basicConfig(stream=(reasons := io.StringIO()), format="%(message)s")
    receivers = apprise.Apprise()
    if not receivers.add(url):
        return "Apprise does not understand the URL"
    for receiver in receivers:
        if receiver.overflow_mode == apprise.OverflowMode.UPSTREAM:
            # A service that refuses a long message would refuse every retry of it too.
            receiver.overflow_mode = apprise.OverflowMode.TRUNCATE
    if receivers.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT):
        return None
    return reasons.getvalue() or "the receiver did not take it"


def fetch(url: str) -> str | None:
    import requests

    try:
        with requests.get(url, stream=True) as answer:
            return None if answer.ok else f"the answer was {answer.status_code} {answer.reason}"
    except requests.RequestException as error:
        return type(error).__name__  # Its text holds the URL's path, which is the monitor's secret.


def main(time_limit: int = 30) -> None:
    signal.alarm(time_limit)  # This ends the process wherever it hangs, even if the container is gone.
    request = json.load(sys.stdin)
    failure = notify(**request) if "body" in request else fetch(**request)
    print(" ".join((failure or "").split())[:300])
    sys.exit(bool(failure))


if __name__ == "__main__":
    main()
