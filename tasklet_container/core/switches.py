"""What operators have set, as the latest round saw it."""

from collections.abc import Mapping

from msgspec import Struct

from ..model.tokens import Token
from ..store.catalog import Control, SecretPath, TaskletKey, TaskletVersion


class Switches(Struct, frozen=True):
    """The writer replaces these mappings and never changes them, so the event loop may read them."""

    #: Rises whenever the store's catalog changes.
    epoch: int = -1
    #: Every queue, and whether it is suspended.
    queues: Mapping[str, bool] = {}
    controls: Mapping[TaskletKey, Control] = {}
    queue_readers: Mapping[str, set[str]] = {}
    payload_secrets: Mapping[str, set[SecretPath]] = {}
    tokens: Mapping[str, Token] = {}
    versions: Mapping[TaskletKey, list[TaskletVersion]] = {}

    def is_suspended(self, key: TaskletKey) -> bool:
        return key in self.controls and self.controls[key].suspended
