import importlib
import sys
import textwrap

import msgspec
import pytest

from tasklet_container.authoring.loading import load_plugin
from tasklet_container.authoring.run import Run
from tasklet_container.model.arguments import Binder
from tasklet_container.model.tasklets import Tasklet

PRELUDE = """\
import asyncio, contextlib, enum, functools, msgspec
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID
from tasklet_container import Event, Monitor, hookimpl, hung_after, run_at, run_cron, run_every, run_on_event
from tasklet_container import run_on_file, run_on_queue, run_on_start, run_on_stop, run_on_trigger
from tasklet_container import service, tasklet
"""


class Workshop:
    """Writes plugins to real files, and takes calls along the path that the container and a host do."""

    def __init__(self, folder):
        self.folder = folder
        self.tasklets = {}

    def write(self, path, source, prelude=PRELUDE):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(prelude + textwrap.dedent(source))
        importlib.invalidate_caches()

    def module(self, name, source):
        self.write(f"{name}.py", source)
        return importlib.import_module(name)

    def load(self, source, settings=None, extensions=None):
        self.plugin = self.module("demo", source)
        return self.load_target(self.plugin, settings, extensions)

    def load_target(self, target, settings=None, extensions=None):
        loaded = load_plugin("demo", target, settings or {}, extensions or {})
        self.tasklets = {name.removeprefix("demo."): each for name, each in loaded.tasklets.items()}
        return self.tasklets

    def describe(self, name):
        return msgspec.json.decode(msgspec.json.encode(self.tasklets[name].description), type=Tasklet)

    def call(self, name, /, *args, run=None, **kwargs):
        bound = Binder(self.describe(name)).bind(args, kwargs)
        return self.tasklets[name].call(msgspec.json.encode(bound), run or Run())


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield Workshop(tmp_path)
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
    if "schedule" in sys.modules:
        sys.modules["schedule"].clear()
