"""The parts of a node that its profiles and plugins work with."""

import os

from msgspec import Struct, field

from ...config.container import ContainerSettings
from ...core.round import NodeProcess
from ...core.runs import Runs
from ...core.tasklets import LoadedTasklets
from ...model.home import Home
from ..clock import Clock
from ..scheduler.scheduler import Scheduler
from ..store_driver import StoreDriver
from ..supervisor.supervisor import Supervisor
from ..tasks import Pulse


class Parts(Struct):
    home: Home
    settings: ContainerSettings
    process: NodeProcess
    clock: Clock
    store: StoreDriver
    runs: Runs
    supervisor: Supervisor
    scheduler: Scheduler
    #: Replaced whenever a plugin loads or closes.
    tasklets: LoadedTasklets = field(default_factory=LoadedTasklets)
    #: Fires when a profile or a plugin has moved on in its loading.
    changed: Pulse = field(default_factory=Pulse)
    #: True until the profiles have been read once.
    is_starting: bool = True
    is_stopping: bool = False
    #: Until this time of the store, batches are taken in more slowly.
    archive_is_behind_until: float = 0
    #: A sandbox turns these off.
    runs_services: bool = True
    watches_files: bool = True

    @property
    def home_name(self) -> str:
        """Tells this home from those of other nodes, and outlasts a restart."""
        return ascii(f"{os.uname().nodename}:{self.home.root}")
