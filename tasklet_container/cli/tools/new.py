"""`tasklets new`."""

import re
import shlex
from importlib.metadata import version
from pathlib import Path
from string import Template

from ...model.errors import InvalidInput, Unavailable
from ..context import Context

_FILES = {
    "pyproject.toml": """\
[build-system]
requires = ["uv_build>=0.9,<$newer_uv"]
build-backend = "uv_build"

[project]
name = "$distribution"
version = "0.1.0"
requires-python = ">=3.11"
# What you add here is installed for this plugin alone.
dependencies = ["tasklet-container"]

[project.entry-points."tasklet_container.plugins"]
$name = "$package"

[tool.uv.build-backend]
module-root = ""
module-name = "$package"
""",
    "$package/__init__.py": '''\
from dataclasses import dataclass

from tasklet_container import Monitor, hung_after, run_every, tasklet


@dataclass
class Settings:
    """From `settings: {$name: {...}}` in profile.yaml."""

    greeting: str = "Hello"


@tasklet
def greet(name: str = "world", *, settings: Settings) -> str:
    """Say hello."""
    return f"{settings.greeting}, {name}!"


@run_every(hours=1)
@hung_after(minutes=5)
def count(monitor: Monitor) -> int:
    """Count its own runs, across restarts."""
    runs: int = monitor.values.get("runs", 0) + 1
    monitor.values["runs"] = runs
    return runs
''',
    "tests/test_$package.py": """\
from pathlib import Path

from tasklet_container.testing import Sandbox

PROJECT = Path(__file__).parents[1]


def test_the_greeting_comes_from_the_settings():
    with Sandbox(PROJECT, settings={"greeting": "Hi"}) as sandbox:
        assert sandbox.call("greet", "there") == "Hi, there!"


def test_the_hourly_count_outlives_a_restart():
    with Sandbox(PROJECT) as sandbox:
        sandbox.advance(hours=2)
        sandbox.restart()
        sandbox.advance(hours=1)
        assert [job.result() for job in sandbox.ran("count")] == [1, 2, 3]
""",
    ".gitignore": "__pycache__/\n.venv/\ndist/\n",
}


def new(context: Context, name: str) -> None:
    root = Path(name)
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,60}[A-Za-z0-9])?", root.name):
        raise InvalidInput(
            f"{root.name!r:.100} cannot be a plugin's name. Use ASCII letters and digits, with _ or - "
            "between them, and start with a letter."
        )
    # The prefix keeps a plugin named `email` or `requests` clear of those modules.
    package = f"tasklet_{root.name.lower().replace('-', '_')}"
    words = {"name": root.name, "package": package, "distribution": package.replace("_", "-")}
    # uv builds with no download where its own version is among those allowed.
    major, minor = version("uv").split(".")[:2]
    words["newer_uv"] = f"{major}.{int(minor) + 1}"
    files = {root / Template(path).substitute(words): text for path, text in _FILES.items()}
    try:
        root.mkdir(parents=True)
        for path, text in files.items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(Template(text).substitute(words))
    except FileExistsError:
        raise InvalidInput(f"{root} already exists") from None
    except OSError as error:
        raise Unavailable(f"Cannot make {root}: {error.strerror}") from None
    folder = shlex.quote(str(root))
    context.show(
        {"plugin": root.name, "folder": str(root.absolute()), "files": list(map(str, files))},
        [
            f"Made the plugin {root.name}. Its code is in {root / package / '__init__.py'}",
            f"Test it with:    pytest {folder}",
            f"Install it with: tasklets install {folder}",
        ],
    )
