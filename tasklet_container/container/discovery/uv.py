"""One run of uv, and what its failure means."""

import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...config.files import read_file
from ...model.errors import LoadError
from ...model.home import Home
from ...model.plugins import PackageSources
from ...model.secrets import mask_text
from ...model.text import format_duration
from ...system.lifeline import start_tied
from ..tasks import on_exit, within
from .metadata import OWN_DISTRIBUTION
from .sources import LARGEST_SOURCE

TIME_LIMIT = 900.0
_LINES_SHOWN = 8


def install_command(target: str) -> list[str]:
    """Run it in the home, where uv finds the home's `uv.toml`, and with `uv_environment`."""
    from uv import find_uv_bin

    return [
        *(find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--link-mode=copy"),
        *("--python", sys.executable, "--target", target),
    ]


def uv_environment(scratch: str) -> dict[str, str]:
    """A service's user often has no writable home folder, and uv then keeps its cache in `scratch`."""
    environment = os.environ | {"UV_NO_WRAP": "1"}
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uv")
    with suppress(OSError):
        os.makedirs(cache, exist_ok=True)
    # Under `sudo -E` the cache is another user's, who could not use what root adds to it.
    if not os.access(cache, os.W_OK) or os.stat(cache).st_uid != os.geteuid():
        environment["XDG_CACHE_HOME"] = scratch
    return environment


def settings_in_force(home: Home, sources: PackageSources) -> list[bytes]:
    """What decides, beside the requirements, which packages an install holds.

    Variables that name an index are left out. They often hold credentials, and are set only while an
    image is built, and the install made then must not be made again from the public index.
    """
    settings = [repr(sources).encode()] if sources != PackageSources() else []
    lists = (os.environ.get(name, "").split() for name in ("UV_CONSTRAINT", "UV_OVERRIDE"))
    for name in ("uv.toml", *(name for names in lists for name in names)):
        try:
            settings.append(read_file(os.path.join(home.root, name), LARGEST_SOURCE))
        except OSError:
            settings += [] if name == "uv.toml" else [os.fsencode(name)]
    return settings


async def run_uv(
    home: Home,
    named: Sequence[str],
    wheels: Sequence[str],
    pins: Sequence[str],
    sources: PackageSources,
    *,
    target: str,
    scratch: str,
) -> None:
    """Install into `target`. Cancelling kills uv, and any build that it started."""
    command, environment = install_command(target), uv_environment(scratch)
    for name, values in _variables(sources, pins, Path(scratch)).items():
        # Ours join the operator's. The options of the same names would replace them.
        if values := [*values, *filter(None, [environment.get(name)])]:
            environment[name] = ("," if name == "UV_FIND_LINKS" else " ").join(values)
    for index in reversed(sources.indexes):
        if index.get("default") and not index.get("explicit"):
            environment["UV_DEFAULT_INDEX"] = _named_url(index)
    if sources.no_index:
        command.append("--no-index")
    if sources.by_package:
        command += ["--requirements", _write_project(named, sources, Path(scratch))]
    command += ["--", *(() if sources.by_package else named), *wheels]
    with (log := Path(scratch, "uv.log")).open("wb") as output:
        process, lifeline = start_tied(command, stdout=output, stderr=output, cwd=home.root, env=environment)
    ended = on_exit(process)
    with lifeline:
        try:
            if not await within(ended, TIME_LIMIT):
                raise LoadError(f"its requirements were still installing after {format_duration(TIME_LIMIT)}")
        finally:
            if not ended.done():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await within(ended, None)
    if process.returncode:
        said = log.read_text(errors="replace").strip() or f"uv ended with code {process.returncode}"
        raise LoadError(_explain(said, pins))


def _variables(sources: PackageSources, pins: Sequence[str], scratch: Path) -> dict[str, list[str]]:
    """Variables rather than options, as `ps` would show an index's password. All values are URLs."""
    constraints, overrides = scratch / "constraints.txt", scratch / "overrides.txt"
    constraints.write_text("\n".join([*pins, *sources.constraints]))
    # A marker that never holds drops the requirement, however deep in the tree it is declared.
    overrides.write_text("\n".join([f"{OWN_DISTRIBUTION}; python_version < '0'", *sources.overrides]))
    searched = [index for index in sources.indexes if not index.get("explicit") and not index.get("default")]
    return {
        "UV_CONSTRAINT": [constraints.as_uri()],
        "UV_OVERRIDE": [overrides.as_uri()],
        "UV_INDEX": [_named_url(index) for index in searched],
        "UV_FIND_LINKS": sources.find_links,
    }


def _named_url(index: dict[str, Any]) -> str:
    """uv finds an index's credentials by its name."""
    return f"{index['name']}={index['url']}" if index.get("name") else str(index["url"])


def _write_project(requirements: Sequence[str], sources: PackageSources, scratch: Path) -> str:
    """A project is the only place in which uv takes a source for each package."""
    project = {"name": "tasklet-requirements", "version": "0", "dependencies": list(requirements)}
    settings = {"sources": sources.by_package, "index": sources.indexes}
    path = scratch / "pyproject.toml"
    path.write_text(f"project = {_toml(project)}\ntool.uv = {_toml(settings)}\n", "utf-8", "replace")
    return str(path)


def _toml(value: object) -> str:
    """On one line. Text and flags are written in TOML as they are in JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _explain(said: str, pins: Sequence[str]) -> str:
    lines = [text[:500] for line in mask_text(said).splitlines() if (text := line.strip(" ×│├╰─▶"))]  # noqa: RUF001
    if len(lines) > _LINES_SHOWN:
        lines[2 : 2 - _LINES_SHOWN] = ["..."]
    clashes = [pin for pin in pins if re.search(rf"(?<![\w-]){re.escape(pin)}", said)]
    summary = (
        f"its requirements clash with {' and '.join(clashes)}, which the host itself imports"
        if clashes and "No solution" in said and "was not found" not in said
        else "cannot install its requirements"
    )
    return "\n  ".join([f"{summary}:", *lines])
