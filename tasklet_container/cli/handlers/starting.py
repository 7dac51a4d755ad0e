"""`tasklets start`. In the foreground, nothing is imported that the container does not need."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..context import Context


def start(context: Context, detach: bool) -> None:
    if detach:
        from ..daemon import start_detached

        start_detached(context.at_home())
    else:
        from ...container.main import run

        run(context.home)
