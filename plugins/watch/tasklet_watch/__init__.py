"""Warns when a disk or the memory fills up."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import psutil

from tasklet_container import Monitor, hung_after, run_every, tasklet

#: An alarm ends only this many points below its threshold, so that hovering there raises one and not many.
MARGIN = 2


@dataclass
class Settings:
    disks: list[Path] = field(default_factory=lambda: [Path.cwd()])
    disk_percent: float = 90
    memory_percent: float = 90

    def __post_init__(self) -> None:
        if not (0 <= self.disk_percent <= 100 and 0 <= self.memory_percent <= 100):
            raise ValueError("disk_percent and memory_percent must be from 0 to 100")


@run_every(minutes=5)
@hung_after(minutes=1)  # Asking a dead network mount never returns.
def check(settings: Settings, monitor: Monitor) -> dict[str, float]:
    """Report how full the memory and each disk are, in percent."""
    readings = {"memory": (psutil.virtual_memory().percent, settings.memory_percent)}
    for disk in settings.disks:
        monitor.status(f"Measuring {disk}")
        try:
            readings[str(disk)] = psutil.disk_usage(str(disk)).percent, settings.disk_percent
        except OSError as error:
            monitor.warn(f"{disk} cannot be measured: {error.strerror}")

    earlier = set(monitor.values.get("alarms", []))
    alarms = set(earlier)
    for name, (percent, threshold) in readings.items():
        reading = {"name": name, "percent": percent, "threshold": threshold}
        if percent >= threshold:
            monitor.warn(f"{name} is {percent:g}% full; the threshold is {threshold:g}%")
            if name not in alarms:
                monitor.container.emit("watch.full", reading)
                alarms.add(name)
        elif name in alarms and percent < threshold - MARGIN:
            monitor.container.emit("watch.recovered", reading)
            alarms.remove(name)
    if alarms != earlier:
        monitor.values["alarms"] = sorted(alarms)
    return {name: percent for name, (percent, _) in readings.items()}


@tasklet
def top(count: Annotated[int, "How many processes to list"] = 10) -> list[dict[str, object]]:
    """List the processes that hold the most memory."""
    processes = [each.info for each in psutil.process_iter(["pid", "name", "memory_info"])]
    largest = sorted((p for p in processes if p["memory_info"]), key=lambda p: -p["memory_info"].rss)
    return [
        {"pid": p["pid"], "name": p["name"], "megabytes": round(p["memory_info"].rss / 2**20, 1)}
        for p in largest[: max(count, 0)]
    ]
