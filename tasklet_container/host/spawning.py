"""Each way to start a process, patched so that the process bears its run's mark and writes to its log."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from inspect import signature
from typing import Any

from ..model.context import current_run
from ..model.environment import RUN_VARIABLE
from ..system.marks import mark_this_process, run_mark, variables_of
from . import streams
from .after_import import after_import
from .children import Children


@cache
def install() -> None:
    subprocess.Popen.__init__ = _patched_popen(subprocess.Popen.__init__)  # type: ignore[method-assign]
    os.system = _system
    os.posix_spawn, os.posix_spawnp = _patched_spawn(os.posix_spawn), _patched_spawn(os.posix_spawnp)
    os.fork = _patched_fork(os.fork)
    os.register_at_fork(after_in_child=_after_fork)
    after_import("multiprocessing.spawn", _patch_preparation)


def _current_children() -> Children | None:
    run = current_run.get()
    if run is None or run.over or run.has_process:
        return None
    children: Children = run.children or vars(run).setdefault(
        "children", Children(run_mark(run.setup.home, run.job_id, run.claim), run.write)
    )
    return children


def _marked(env: Any, children: Children | None) -> Any:
    """A process that belongs to a run has no current run, and passes on its own mark."""
    mark = children.mark if children else os.environ.get(RUN_VARIABLE)
    return {**(os.environ if env is None else env), **variables_of(mark)} if mark else env


def _patched_popen(original: Callable[..., None]) -> Any:
    bind = signature(original).bind

    @wraps(original)
    def start(self: subprocess.Popen[Any], /, *args: Any, **kwargs: Any) -> None:
        options = bind(self, *args, **kwargs).arguments
        if children := _current_children():
            for name in ("stdout", "stderr"):
                if options.get(name) is None or streams.is_standard(options[name]):
                    options[name] = children.pipe()
        options["env"] = _marked(options.get("env"), children)
        original(**options)
        if children:
            children.add(self.pid, self)

    return start


def _system(command: Any) -> int:
    code = subprocess.call(command, shell=True)
    return code << 8 if code >= 0 else -code


def _patched_spawn(original: Callable[..., int]) -> Any:
    @wraps(original)
    def spawn(path: Any, argv: Any, env: Any, /, **options: Any) -> int:
        if children := _current_children():
            to_log = [(os.POSIX_SPAWN_DUP2, children.pipe(), descriptor) for descriptor in (1, 2)]
            options["file_actions"] = [*to_log, *(options.get("file_actions") or ())]
        pid = original(path, argv, _marked(env, children), **options)
        if children:
            children.add(pid)
        return pid

    return spawn


def _patched_fork(original: Callable[[], int]) -> Any:
    @wraps(original)
    def fork() -> int:
        if (children := _current_children()) is None:
            return original()
        output = children.pipe()
        if pid := original():
            children.add(pid)
        else:
            _write_to(output)
        return pid

    return fork


def _after_fork() -> None:
    """Also runs after `forkpty`, whose child must keep its terminal and so gets only the mark."""
    if children := _current_children():
        mark_this_process(children.mark)
    streams.use_descriptors()
    current_run.set(None)


def _write_to(output: int) -> None:
    for descriptor in (1, 2):
        os.dup2(output, descriptor)


def _patch_preparation(module: Any) -> None:
    """The spawn and forkserver methods pickle this data for each child, which reads it first of all."""
    original = module.get_preparation_data

    def get_preparation_data(name: str) -> Any:
        children = _current_children()
        return original(name) | ({"tasklets_run": _RunToJoin(children)} if children else {})

    module.get_preparation_data = get_preparation_data


class _RunToJoin:
    """Unpickling it makes the process one of the run's."""

    def __init__(self, children: Children) -> None:
        self._children = children

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _join_run, (self._children.mark, DupFd(self._children.pipe()))


def _join_run(mark: str, output: Any) -> None:
    mark_this_process(mark)
    _write_to(descriptor := output.detach())
    os.close(descriptor)
    # A pool ends its workers with a signal, which would lose what they had buffered.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    install()
