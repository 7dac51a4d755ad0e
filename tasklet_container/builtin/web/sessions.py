"""Signed-in browsers. A session is signed with the owner's token, and outlives restarts."""

import hmac
import secrets
from collections.abc import MutableMapping
from threading import Lock
from typing import Any, NamedTuple

LIFETIME = 14 * 86400
#: Only the pages' own script sends it, so another site can neither use a session nor be given one.
HEADER = "x-session"


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Session(NamedTuple):
    id: str
    #: That of the token with which it was begun. None for the owner's.
    token_hash: str | None


class Sessions:
    def __init__(self, token: str, values: MutableMapping[str, Any]) -> None:
        self._key, self._values = token.encode(), values
        self._ended: frozenset[str] = frozenset(values.get("signed_out", ()))
        self._ending = Lock()

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()

    def begin(self, now: float, token_hash: str | None = None) -> str:
        """What a browser keeps, and sends as `HEADER`."""
        session = f"{int(now) + LIFETIME}-{secrets.token_hex(12)}:{token_hash or ''}"
        return f"{session}.{self._sign(f'session {session}')}"

    def find(self, signed: str, now: float) -> Session | None:
        session, _, signature = signed.partition(".")
        is_ours = same(signature, self._sign(f"session {session}"))
        id, _, token_hash = session.partition(":")
        is_open = is_ours and _expiry(id) > now and id not in self._ended
        return Session(id, token_hash or None) if is_open else None

    def end(self, session: str, now: float) -> None:
        """Blocks until it is on record."""
        with self._ending:
            # Other nodes keep their sign-outs in the same value.
            ended = (*self._ended, *self._values.get("signed_out", ()), session)
            self._ended = frozenset(each for each in ended if _expiry(each) > now)
            self._values["signed_out"] = sorted(self._ended)


def _expiry(session: str) -> int:
    return int(session.partition("-")[0])
