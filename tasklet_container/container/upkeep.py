"""The chores of a running container. While it is idle, they read and write nothing."""

import asyncio
from functools import partial
from time import monotonic

from ..model.text import format_size
from ..store.transaction import Transaction
from . import systemd
from .disk_reserve import tend_reserve
from .early_prune import prune_if_crowded
from .node import Node
from .supervisor.orphans import Orphans
from .supervisor.stalls import recall_from_stalled_hosts
from .tasks import spawn, within

CLEAN_INSTALLS_EVERY = 1800.0


async def keep_up(node: Node) -> None:
    """Runs until the node has stopped."""
    parts, store = node.parts, node.parts.store
    pace, clean_at = min(1.0, parts.settings.lease / 6), monotonic() + 60
    orphans = Orphans()
    spawn(_claim_disk_space(node))
    while not await within(node.stopped, pace):
        node.lease.tick()
        orphans.reap()
        recall_from_stalled_hosts(parts.supervisor)
        if parts.is_stopping:
            systemd.ask_for_more_time()
            continue
        node.notice_clock_step()
        node.alerts.tick()
        if not store.is_shared:
            node.problems.note_reserve(tend_reserve(parts.home.in_state("reserve")))
        node.actors.sweep()
        _replace_grown_hosts(node)
        if store.trouble:
            store.ask_for_round()
        elif store.round_age < pace and store.save_measures():
            store.write_until_stored(
                partial(prune_if_crowded, keep=parts.settings.keep), may_be_concurrent=True
            )
        if monotonic() > clean_at:
            from .discovery.requirements import remove_unused

            clean_at = monotonic() + CLEAN_INSTALLS_EVERY
            spawn(asyncio.to_thread(remove_unused, parts.home, node.profiles.sites_in_use()))


async def _claim_disk_space(node: Node) -> None:
    def make_room(tx: Transaction) -> None:
        tx.db.make_room()
        tx.sync = True

    await node.parts.changed.until(lambda: node.profiles.have_imported)
    node.parts.store.write_until_stored(make_room)


def _replace_grown_hosts(node: Node) -> None:
    for plugin in node.profiles.plugins():
        if most := plugin.settings.max_memory:
            for host in list(plugin.hosts.every):
                # A host that is too large from its start would only be replaced by another like it.
                if host.state == "serving" and (host.has_worked or host.age > 60):
                    used = host.process.usage()["memory"] or 0
                    if used > most:
                        why = f"its host used {format_size(used)}, over max_memory"
                        plugin.log.warning("Replacing host %d: %s", host.pid, why)
                        plugin.hosts.replace(host, why)
