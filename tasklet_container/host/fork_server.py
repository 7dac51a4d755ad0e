"""The fork server: one thread that has imported all that any host needs, and forks a host for each request.

Hosts so start in milliseconds, and share the memory of those imports.
"""

import gc
import os
import select
import signal
import sys
from _socket import CMSG_SPACE, socket
from contextlib import suppress
from importlib.machinery import FileFinder
from time import monotonic
from typing import NoReturn

import msgspec

from ..authoring.decorators import tasklet
from ..authoring.loading import load_plugin
from ..authoring.monitor import Monitor
from ..model import messages as m
from ..model.environment import CODE_VARIABLE
from ..model.journal import lease_end_in
from ..system.lifeline import tie_group_to
from ..system.marks import set_last_argument, shown_memory
from . import capture, importer, runner, server

#: A host with a lease is looked at this often, in case both it and the container are stuck.
_WATCH_LEASES_EVERY = 0.25
_read_request = msgspec.msgpack.Decoder(m.ForkHost).decode


def serve_forks(descriptor: int) -> NoReturn:
    container, poller = socket(fileno=descriptor), select.poll()
    bell, clapper = os.pipe()
    os.set_blocking(clapper, False)
    signal.set_wakeup_fd(clapper, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for watched in (descriptor, bell):
        poller.register(watched, select.POLLIN)
    #: By the pid of its host.
    journals: dict[int, int] = {}
    capture.patch_libraries()
    _warm_up()
    _forget_folders()
    gc.freeze()
    while True:
        leases = {pid: end for pid, journal in journals.items() if (end := lease_end_in(journal))}
        for pid in (pid for pid, end in leases.items() if end < monotonic()):
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        for ready, _ in poller.poll(_WATCH_LEASES_EVERY * 1000 if leases else None):
            if ready == bell:
                os.read(bell, 4096)
                _report_exits(container, journals)
            else:
                _fork_host(container, journals, own=[descriptor, bell, clapper])


def _warm_up() -> None:
    """Fill the caches of Python and the libraries here, or each host would copy the pages that hold them."""

    @tasklet
    def sample(count: int, name: str, monitor: Monitor) -> None:
        pass

    m.Loaded.of(each.description for each in load_plugin("sample", sample, {}, {}).tasklets.values())
    msgspec.msgpack.Decoder(m.Code)
    shown_memory()


def _forget_folders() -> None:
    """A folder may appear or change before a host imports from it. The container watches Python's own."""
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[folder]
        elif isinstance(finder, FileFinder) and not folder.startswith((sys.prefix, sys.base_prefix)):
            finder.invalidate_caches()


def _report_exits(container: socket, journals: dict[int, int]) -> None:
    while journals and (found := os.waitpid(-1, os.WNOHANG))[0]:
        os.close(journals.pop(found[0]))
        container.sendall(m.frame(m.HostExited(found[0], os.waitstatus_to_exitcode(found[1]))))


def _fork_host(container: socket, journals: dict[int, int], own: list[int]) -> None:
    # A request's descriptors come with its first bytes, which give its length.
    header, passed, _, _ = container.recvmsg(4, CMSG_SPACE(4 * 4))
    if not header:
        os._exit(0)
    request = _read_request(container.recv(int.from_bytes(header)))
    channel, journal, output, lifeline = descriptors = list(memoryview(passed[0][2]).cast("i"))
    try:
        if not (pid := os.fork()):
            container.detach()
            _become_host(request, channel, journal, output, lifeline, [*own, *journals.values()])
        journals[pid] = os.dup(journal)
        container.sendall(m.frame(m.HostForked(pid)))
    except OSError as error:
        container.sendall(m.frame(m.HostForked(0, str(error))))
    for descriptor in descriptors:
        os.close(descriptor)


def _become_host(
    request: m.ForkHost, channel: int, journal: int, output: int, lifeline: int, servers_own: list[int]
) -> NoReturn:
    try:
        runner.set_forked(False)
        signal.set_wakeup_fd(-1)
        # The container may itself have been started with some of these ignored, as under nohup.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        tie_group_to(lifeline, os.getpid())
        for standard in (1, 2):
            os.dup2(output, standard)
        for descriptor in (output, *servers_own):
            os.close(descriptor)
        set_last_argument(request.label)
        os.chdir(os.environ["TASKLETS_HOME"])
        os.environ[CODE_VARIABLE] = os.fsdecode(request.code)
        code = importer.install_from_environment()
        for site in filter(None, (code.site, code.plugin.app.site if code.plugin.app else None)):
            _forget_libraries_in(site)
        server.serve(code, channel, journal)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _forget_libraries_in(site: str) -> None:
    """A plugin imports its own version of a library, even where the fork server has imported another."""
    own = {entry.removesuffix(".py") for entry in os.listdir(site)}
    own -= {"tasklet_container", "msgspec", *sys.stdlib_module_names}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
