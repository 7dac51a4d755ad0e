"""`tasklets token` and `tasklets audit`."""

from __future__ import annotations

from collections.abc import Iterator

from ...model.errors import InvalidInput
from .. import output, quick_json
from ..context import Context
from ..views import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import AuditEntry, TokenView


def create_token(
    context: Context, name: str, role: str | None, profile: list[str], expires: str | None
) -> None:
    if role is None:
        raise InvalidInput("Say what the token may do: --role viewer, submitter or operator")
    made: TokenView = context.request(
        "token.create", name=name, role=role, profiles=profile or None, expires=expires
    )
    context.show(made, [made["token"]])
    if not context.json:
        output.note(words.hint("Keep it now: it is not stored, and cannot be shown again"))


def list_tokens(context: Context) -> None:
    found: list[TokenView] = context.request("tokens")
    rows = [
        (each["name"], each["role"], ", ".join(each["profiles"] or ["(all)"]),
         words.clock(each["created_at"]), words.moment(each["expires_at"]) or "never")
        for each in found
    ]  # fmt: skip
    none = ["No tokens. Make one with: tasklets token create NAME --role ROLE"]
    context.show(
        found, output.table(("TOKEN", "ROLE", "PROFILES", "MADE", "EXPIRES"), rows) if rows else none
    )


def revoke_token(context: Context, name: str) -> None:
    context.request("token.revoke", name=name)
    context.show({"name": name, "revoked": True}, [f"Revoked token {name}"])


def audit(context: Context, since: str | None, who: str | None, limit: int, before: int | None) -> None:
    found = context.request("audit", since=since, who=who, limit=limit + 1, before=before)
    context.show(found[:limit], _trail(found[:limit], has_more=len(found) > limit))


def _trail(entries: list[AuditEntry], has_more: bool) -> Iterator[output.Line]:
    if not entries:
        yield "Nothing is on record"
    rows = [
        (words.clock(each["at"]), each["who"] + (f" ({each['note']})" if each["note"] else ""),
         each["action"], each["profile"], " ".join(map(_as_word, each["parameters"].items())))
        for each in entries
    ]  # fmt: skip
    yield from output.table(("WHEN", "WHO", "DID", "PROFILE", "TO"), rows)
    if has_more:
        yield words.hint(f"For older entries, add --before {entries[-1]['id']}")


def _as_word(parameter: tuple[str, object]) -> str:
    name, value = parameter
    return f"{name}={value if isinstance(value, str) else quick_json.dumps(value)}"
