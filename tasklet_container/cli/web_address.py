"""Where the running container's web admin listens."""

from __future__ import annotations

import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from ..model.address import local_url
from ..model.errors import Unavailable
from .context import Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.replies import Status

_BINDS_WITHIN, _STORE_ANSWERS_WITHIN = 20, 5


def web_url(context: Context, patience: float = _BINDS_WITHIN) -> str:
    """Raises `Unavailable`, with the reason, where it is off or has failed."""
    deadline = time.monotonic() + patience
    while True:
        status: Status = context.request("status", profile="system")
        if not status["web"]:
            raise Unavailable("The web admin is off. Put 'web: {port: 7656}' in tasklets.yaml, and restart")
        [profile] = status["profiles"]
        if not profile["loaded"]:
            raise Unavailable("The web admin is off, as its profile is not loaded. Run: tell system load")
        for plugin in (each for each in profile["plugins"] if each["name"] == "web"):
            if url := _confirmed(context, status, _listening(plugin["hosts"])):
                return url
            for why in (plugin["error"] and plugin["error"]["message"], *plugin["service_errors"].values()):
                if why:
                    raise Unavailable(f"The web admin is not running: {why}")
        if time.monotonic() >= deadline:
            raise Unavailable("The web admin is not listening yet; see: tell system log")
        time.sleep(0.05)


def _listening(pids: list[int]) -> set[int]:
    ports = set()
    for pid in pids:
        with suppress(psutil.Error):
            sockets = psutil.Process(pid).net_connections("tcp")
            ports |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    return ports


def _confirmed(context: Context, status: Status, ports: set[int]) -> str | None:
    """The published address may be an earlier life's or another node's, and the token must not go there."""
    if not ports:
        return None
    if status["store"]["shared"] and (web := status["web"]):
        return local_url(web["host"], min(ports))
    values = context.request(
        "values", within=_STORE_ANSWERS_WITHIN, name="url", profile="system", plugin="web"
    )
    url: str = values.get("url") or ""
    return url.rstrip("/") if urlsplit(url).port in ports else None


def owner_token(context: Context) -> str:
    with open(context.home.token) as file:
        return file.read().strip()
