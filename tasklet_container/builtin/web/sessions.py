"""Signed-in browsers. A session is signed with the owner's token, and outlives restarts."""

import hmac
import secrets
from collections.abc import MutableMapping
from threading import Lock
from typing import Any

LIFETIME = 14 * 86400


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Sessions:
    def __init__(self, token: str, values: MutableMapping[str, Any]) -> None:
        self._key, self._values = token.encode(), values
        # Browsers share a host's cookies among its ports, so each home needs names of its own.
        self.cookie = f"tasklets_{self._sign('cookie')[:12]}"
        self.notice_cookie = f"{self.cookie}_notice"
        self._ended: frozenset[str] = frozenset(values.get("signed_out", ()))
        self._ending = Lock()

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()

    def begin(self, now: float) -> str:
        """The value for a new session's cookie."""
        session = f"{int(now) + LIFETIME}-{secrets.token_hex(12)}"
        return f"{session}.{self._sign(f'session {session}')}"

    def find(self, cookie: str, now: float) -> str | None:
        session, _, signature = cookie.partition(".")
        is_ours = same(signature, self._sign(f"session {session}"))
        return session if is_ours and _expiry(session) > now and session not in self._ended else None

    def csrf(self, session: str) -> str:
        return self._sign(f"csrf {session}")

    def end(self, session: str, now: float) -> None:
        """Blocks until it is on record."""
        with self._ending:
            self._ended = frozenset(each for each in (*self._ended, session) if _expiry(each) > now)
            self._values["signed_out"] = sorted(self._ended)


def _expiry(session: str) -> int:
    return int(session.partition("-")[0])
