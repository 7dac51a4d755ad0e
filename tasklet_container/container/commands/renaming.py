"""The command that moves a plugin's or a tasklet's state to a new name."""

from ...model.encoding import check_name
from ...model.errors import InvalidInput, NotFound
from ...store import descriptions, renaming
from ...store.transaction import Transaction
from ..plugins.profile import forget_plugin
from .call import Call
from .names import loaded_profile, plugin_named, tasklet_named
from .permissions import OPERATORS
from .profiles import SETTLES_WITHIN
from .table import command


@command("rename", OPERATORS)
async def rename(call: Call, old: str, new: str, profile: str = "default") -> renaming.Renamed:
    """Give a plugin or a tasklet, renamed in the code, what the store has under its old name."""
    check_name(old, "the old name")
    found = await loaded_profile(call, profile)
    if found.settings.reload:
        await call.node.profiles.scan(profile)  # The code may have been changed a moment ago.
    plugins = found.plugins.values()
    await call.parts.changed.until(lambda: not any(each.phase for each in plugins), SETTLES_WITHIN)
    if "." in old:
        new = (await tasklet_named(call, profile, new)).tasklet.name
        is_loaded = (profile, old) in call.parts.tasklets.by_key
    elif "." in new:
        raise InvalidInput(f"To rename a tasklet, give its old name in full, as in PLUGIN.{old}")
    else:
        new, is_loaded = plugin_named(found, new).name, old in found.plugins
    if is_loaded:
        raise InvalidInput(f"{old} is still loaded. Rename it in the code first.")

    def move(tx: Transaction) -> renaming.Renamed:
        if tx.has_company and any(
            key[0] == profile and old in (key[1], key[1].partition(".")[0])
            for key in descriptions.loaded_by(tx.db)
        ):
            raise InvalidInput(f"{old} is still loaded on another node. Finish the deploy first.")
        done = renaming.rename(tx, profile, old, new)
        if not (done.tasklets or done.values or done.values_left):
            raise NotFound(f"The store has nothing under the name {old[:100]!r} in profile {profile}")
        if "." not in old:
            forget_plugin(tx, (profile, old))
        return done

    return await call.write(move)
