"""Who a request comes from. The container, not this plugin, decides what each caller may do."""

from contextvars import ContextVar
from typing import Literal

from msgspec import Struct

from ...model.tokens import Role


class Caller(Struct, frozen=True):
    name: str
    role: Role | Literal["owner"]
    #: None stands for every profile.
    profiles: tuple[str, ...] | None = None
    #: None for the owner.
    token_hash: str | None = None

    @property
    def may_change(self) -> bool:
        return self.role in ("operator", "owner")


OWNER = Caller("owner", "owner")
#: Set once the request has been admitted. It has no default, so no page can ask as the owner by oversight.
current_caller: ContextVar[Caller] = ContextVar("current_caller")
