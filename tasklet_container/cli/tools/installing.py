"""`tasklets install` and `uninstall`."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...config.container import load_container_settings
from ...container.discovery.candidates import Candidate
from ...container.discovery.folders import candidates_in
from ...container.discovery.metadata import canonical
from ...container.discovery.scan import discover
from ...model.errors import InvalidInput, LoadError, NotFound, Unavailable, did_you_mean
from ...model.home import Home
from ...model.secrets import mask_text
from .. import output
from ..context import Context
from . import auditing
from .fetching import fetch
from .inspection import Inspection, require_profile
from .ownership import give_to, keeps_owner


@contextmanager
def _workshop(home: Home, profile: str) -> Iterator[Path]:
    """A folder that the container does not look into, on the same file system as the profile."""
    try:
        with TemporaryDirectory(prefix=".install-", dir=home.profile(profile)) as folder:
            yield Path(folder)
    except OSError as error:
        raise Unavailable(f"Cannot change profile {profile}: {error}") from None


@keeps_owner
def install(context: Context, source: str, profile: str, force: bool) -> None:
    home = context.home
    inspection = Inspection(home, load_container_settings(home), profile)
    with _workshop(home, profile) as workshop:
        fresh = fetch(home, source, workshop)
        target = Path(home.profile(profile), fresh.name)
        if not (offered := candidates_in(home, str(workshop))):
            raise InvalidInput(f"{fresh.name} cannot be a plugin, as its name starts with _ or .")
        if problems := [str(each) for each in _problems(inspection, offered)]:
            text = mask_text("\n".join(problems).replace(home.shown(str(fresh)), source.rstrip("/")))
            if not force:
                raise InvalidInput(f"{text}\nNothing was installed. With --force it would be, all the same.")
            output.note(text)
        names = [each.name for each in offered]
        old = _earlier_versions(home, target, offered)
        give_to(target.parent.stat(), str(fresh))
        kept = _swap(home, profile, workshop, old, fresh)
    auditing.record(home, "install", profile, plugins=names, source=mask_text(source), force=force)
    lines = [f"Installed {', '.join(names)} as {home.shown(str(target))}"]
    lines += [f"What it replaces is kept as {home.shown(path)}" for path in kept]
    if not inspection.settings.reload:
        lines.append(f"The profile does not reload by itself. Load it with: tell {profile} reload")
    context.show({"profile": profile, "plugins": names, "path": str(target), "kept": kept}, lines)


def _problems(inspection: Inspection, offered: list[Candidate]) -> list[LoadError]:
    try:
        snapshots = [each.snapshot(inspection.home) for each in offered]
    except LoadError as error:
        return [error]
    extensions = discover(inspection.home, inspection.profile, inspection.settings).extensions
    extensions = [next((new for new in snapshots if new.name == old.name), old) for old in extensions]
    loads = asyncio.run(inspection.load_all(snapshots, extensions))
    return [each for each in loads if isinstance(each, LoadError)]


def _earlier_versions(home: Home, target: Path, offered: list[Candidate]) -> set[Path]:
    names, aliases = {each.name for each in offered}, {canonical(each.alias or "") for each in offered}
    present = candidates_in(home, str(target.parent))
    old = {Path(each.path) for each in present if each.name in names}
    if target.suffix == ".whl":  # A new release may have renamed its plugins.
        old |= {
            Path(c.path) for c in present if c.path.endswith(".whl") and canonical(c.alias or "") in aliases
        }
    is_broken = any(each.path == str(target) and isinstance(each.load, LoadError) for each in present)
    if os.path.lexists(target) and target not in old and not is_broken:
        raise InvalidInput(f"{home.shown(str(target))} is in the way, and is not a version of this plugin")
    return old | {target} if is_broken else old


def _swap(home: Home, profile: str, workshop: Path, old: set[Path], fresh: Path | None) -> list[str]:
    """Only renames touch the profile, in less time than the container allows an editor for a save."""
    (aside := workshop / ".old").mkdir()
    home.make_state()
    (attic := Path(home.in_state("removed", profile))).mkdir(parents=True, exist_ok=True)
    with ExitStack() as undo:
        for path in old:
            undo.callback(path.rename(aside / path.name).rename, path)
        if fresh:
            fresh.rename(workshop.parent / fresh.name)
        undo.pop_all()
    # It may be the only copy of someone's code.
    for path in old:
        if os.path.lexists(earlier := attic / path.name):
            shutil.rmtree(earlier) if earlier.is_dir() and not earlier.is_symlink() else earlier.unlink()
        shutil.move(aside / path.name, earlier)
    return sorted(str(attic / path.name) for path in old)


@keeps_owner
def uninstall(context: Context, name: str, profile: str) -> None:
    require_profile(home := context.home, profile)
    present = candidates_in(home, home.profile(profile))
    paths = {each.path for each in present if each.name == name} or {
        each.path for each in present if each.alias and canonical(each.alias) == canonical(name)
    }
    if not paths:
        hint = did_you_mean(name, (each.name for each in present)) or (
            ". One from plugins/ or from the Python environment is chosen by plugins: in profile.yaml."
        )
        raise NotFound(f"No plugin {name[:100]!r} is installed in profile {profile}{hint}")
    with _workshop(home, profile) as workshop:
        kept = _swap(home, profile, workshop, set(map(Path, paths)), None)
    names = sorted({each.name for each in present if each.path in paths})
    auditing.record(home, "uninstall", profile, plugins=names)
    context.show(
        {"profile": profile, "plugins": names, "kept": kept},
        [f"Uninstalled {', '.join(names)}. It is kept as {', '.join(map(home.shown, kept))}"],
    )
