"""Signed-in browsers. A session is signed with the owner's token, and outlives restarts."""

import hmac
import secrets
from collections.abc import MutableMapping
from threading import Lock
from typing import Any

LIFETIME = 14 * 86400
#: Only the pages' own script sends it, so another site can neither use a session nor be given one.
HEADER = "x-session"


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Sessions:
    def __init__(self, token: str, values: MutableMapping[str, Any]) -> None:
        self._key, self._values = token.encode(), values
        self._ended: frozenset[str] = frozenset(values.get("signed_out", ()))
        self._ending = Lock()

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()

    def begin(self, now: float) -> str:
        """What a browser keeps, and sends as `HEADER`."""
        session = f"{int(now) + LIFETIME}-{secrets.token_hex(12)}"
        return f"{session}.{self._sign(f'session {session}')}"

    def find(self, signed: str, now: float) -> str | None:
        session, _, signature = signed.partition(".")
        is_ours = same(signature, self._sign(f"session {session}"))
        return session if is_ours and _expiry(session) > now and session not in self._ended else None

    def end(self, session: str, now: float) -> None:
        """Blocks until it is on record."""
        with self._ending:
            # Other nodes keep their sign-outs in the same value.
            ended = (*self._ended, *self._values.get("signed_out", ()), session)
            self._ended = frozenset(each for each in ended if _expiry(each) > now)
            self._values["signed_out"] = sorted(self._ended)


def _expiry(session: str) -> int:
    return int(session.partition("-")[0])
