"""The container, its profiles and their plugins."""

from __future__ import annotations

import sys

from ...model.reporting import duration
from ..output import BOLD, RED, YELLOW, fields, is_terminal, styled, table
from . import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from ...model.replies import LiveRun, PluginView, ProblemView, ProfileView, Status, StatusWithUrl
    from ..output import Line

_ROLE_NOTES = {"forking": "forks a process for each run", "alone": "runs one job"}


def spaced(lines: Iterable[Line]) -> list[Line]:
    """After an empty line, if there are any."""
    found = list(lines)
    return ["", *found] if found else []


def plugin_errors(plugins: list[PluginView]) -> Iterator[Line]:
    for plugin in plugins:
        name = f"{plugin['profile']}/{plugin['name']}"
        if plugin["error"]:
            old = " (its old code is still serving)" if plugin["old_code"] else ""
            yield styled(f"Plugin {name} failed to load{old}: ", RED), plugin["error"]["message"]
        for service, error in plugin["service_errors"].items():
            yield styled(f"Service {service} failed: ", RED), error


def profile_errors(profile: ProfileView) -> Iterator[Line]:
    if profile["error"]:
        old = " (the old ones stay in force)" if profile["loaded"] else ""
        yield styled(f"Profile {profile['name']} has bad settings{old}: ", RED), profile["error"]
    yield from plugin_errors(profile["plugins"])
    yield from (styled(problem, YELLOW) for problem in profile["problems"])


def _container_errors(status: Status) -> Iterator[Line]:
    if status["stopping"]:
        yield styled("The container is stopping", YELLOW)
    for each in status["inbox"]:
        yield styled("Inbox: ", YELLOW) if each["tasklet"] else "Inbox: ", words.waiting_entries(each)
    for receiver, error in status["alert_errors"].items():
        yield styled(f"Cannot reach {receiver}: ", RED), error
    if status["store"]["trouble"]:
        yield styled("The store is in trouble: ", RED), status["store"]["trouble"]
    if own := status.get("internal_error"):
        yield styled("The container met an error of its own; its log has more: ", RED), own


def problems(found: list[ProblemView]) -> Iterator[Line]:
    return table(
        ("PROBLEM", "PROFILE", "SUBJECT", "SINCE", ""),
        [
            (styled(each["kind"], RED), each["profile"], each["subject"], words.relative(each["since"]),
             " ".join(each["message"].split()))
            for each in found
        ],
    )  # fmt: skip


def _other_problems(status: Status) -> list[Line]:
    """Those that the lines on errors have not told of."""
    told = ("not_loaded", "store" if status["store"]["trouble"] else None)
    return spaced(problems([each for each in status["problems"] if each["kind"] not in told]))


def _plugin_state(plugin: PluginView) -> str:
    return words.state("serving old code" if plugin["old_code"] else plugin["state"])


def plugins(found: list[PluginView]) -> Iterator[Line]:
    if not found:
        yield "No plugins. Drop a .py file into the profile's folder, or make one with: tasklets new NAME"
    yield from table(
        ("PLUGIN", "STATE", "TASKLETS", "VERSION", "LOADED", "FROM", "REQUIRES", "NOTE"),
        [
            (each["name"], _plugin_state(each), each["tasklets"], each["version"],
             words.relative(each["loaded_at"]), each["origin"], ", ".join(each["requirements"]), each["note"])
            for each in found
        ],
    )  # fmt: skip
    yield from spaced(plugin_errors(found))


def _runs(profiles: list[ProfileView]) -> Iterator[Line]:
    draws = is_terminal(sys.stdout)
    return table(
        ("JOB", "PROFILE", "TASKLET", "RUNNING", "", "PROGRESS", "NOTE"),
        [
            (run["job"], profile["name"] if len(profiles) > 1 else "", run["tasklet"],
             duration(run["seconds"]), words.bar(run["progress"]) if draws else "",
             words.progress_words(run["progress"]), _run_note(run))
            for profile in profiles
            for run in profile["runs"]
        ],
    )  # fmt: skip


def _run_note(run: LiveRun) -> str:
    notes = (run["service"] and "service", run["attempt"] > 1 and f"attempt {run['attempt']}", run["note"])
    return styled(", ".join(note for note in notes if note), YELLOW if run["note"] else "")


def _pools(profile: ProfileView) -> str:
    return ", ".join(f"{pool['name']} {pool['busy']}/{pool['size']}" for pool in profile["pools"])


def _hosts(profile: ProfileView) -> Iterator[tuple[object, ...]]:
    """A row for each host, and one for each plugin without any."""
    known = {plugin["name"]: plugin for plugin in profile["plugins"]}
    for name in sorted(known.keys() | {host["plugin"] for host in profile["hosts"]}):
        hosts, plugin = [host for host in profile["hosts"] if host["plugin"] == name], known.get(name)
        if plugin and not hosts:
            yield name, _plugin_state(plugin), "", "", "", "", plugin["note"]
        for host in hosts:
            state = (
                _plugin_state(plugin) if plugin and host["state"] == "serving" else words.state(host["state"])
            )
            role = f"actor {host['actor']}" if host["actor"] else _ROLE_NOTES.get(host["role"])
            note = role or (plugin and plugin["note"])
            yield name, state, host["pid"], *words.usage(host), duration(host["seconds"]), note


def _loaded(profile: ProfileView) -> str:
    return words.state("loaded" if profile["loaded"] else "not loaded")


def profile_status(status: Status) -> Iterator[Line]:
    [profile] = status["profiles"]
    yield styled(f"Profile {profile['name']}", BOLD), " is ", _loaded(profile)
    yield from fields((("Jobs", words.counts(profile["counts"])), ("Pools", _pools(profile))))
    yield from spaced([*_container_errors(status), *profile_errors(profile)])
    yield from _other_problems(status)
    yield from spaced(_runs([profile]))
    yield from spaced(table(("PLUGIN", "STATE", "HOST", "MEMORY", "CPU", "UP", "NOTE"), _hosts(profile)))


def container_status(status: StatusWithUrl) -> Iterator[Line]:
    profiles, (memory, cpu) = status["profiles"], words.usage(status)
    yield styled("Container", BOLD), f" in {status['home']}"
    yield from fields(
        (
            ("Process", f"pid {status['pid']}, up {words.took(status['started_at'])}, {memory}, {cpu} CPU"),
            ("Store", status["store"]["name"]),
            ("Control port", status["control_port"]),
            ("Remote port", status.get("remote_port")),
            ("Web admin", status["web_url"]),
        )
    )
    errors = [line for profile in profiles for line in profile_errors(profile)]
    yield from spaced([*_container_errors(status), *errors])
    yield from _other_problems(status)
    nodes = [
        (node["name"], words.state("silent" if node["silent"] and status["store"]["shared"] else "running"),
         words.took(node["started_at"]), "this one" if node["name"] == status["node"] else "")
        for node in status["nodes"]
    ]  # fmt: skip
    yield from spaced(table(("NODE", "STATE", "UP", ""), nodes))
    rows = [
        (each["name"], _loaded(each), len(each["plugins"]), _pools(each), words.counts(each["counts"]))
        for each in profiles
    ]
    yield from spaced(table(("PROFILE", "STATE", "PLUGINS", "POOLS", "JOBS"), rows))
    yield from spaced(_runs(profiles))


def stacks(hosts: list[dict[str, Any]]) -> Iterator[Line]:
    if not any(host["threads"] for host in hosts):
        yield "Nothing is running"
    for host in hosts:
        for thread in host["threads"]:
            what = (
                f"Job {thread['job']} ({thread['tasklet']})"
                if thread["job"]
                else f"Thread {thread['thread']}"
            )
            yield styled(what, BOLD), words.hint(f" in plugin {host['plugin']}, host {host['pid']}")
            yield from (thread["stack"].rstrip(), "")
