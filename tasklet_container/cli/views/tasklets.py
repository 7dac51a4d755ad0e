"""Tasklets, their parameters and their schedules."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from ...model.arguments import shape_words
from ...model.reporting import counted, duration
from ...model.tasklets import HangLimit, Parameter
from ..output import BOLD, RED, YELLOW, Line, clipped, fields, styled, table
from . import words
from .jobs import as_json
from .status import spaced

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.replies import PassedSlots, ScheduleView, TaskletView

_SOURCES = {"command": "set by command", "code": "from the code"}
#: A listing has a row for this many of a tasklet's schedules.
_LISTED = 3


def _starts(tasklet: TaskletView) -> list[str]:
    """What starts it, but for its schedules."""
    moments = {"service": "as a service", "at_boot": "at boot", "on_start": "at start", "on_stop": "at stop"}
    queues = ("/".join(filter(None, (each.queue, each.topic))) for each in tasklet.queues)
    return [
        *(said for key, said in moments.items() if getattr(tasklet, key)),
        *(f"queue {each}" for each in queues),
        *(f"trigger {each.id}" for each in tasklet.triggers),
        *(f"event {each}" for each in tasklet.events),
        *(f"file {each}" for each in tasklet.files),
    ]


def _source(schedule: ScheduleView) -> str:
    return _SOURCES.get(schedule["source"], f"from {schedule['source']}")


def _next(tasklet: TaskletView, schedule: ScheduleView, exact: bool = False) -> str:
    if tasklet.suspended:
        return styled("suspended", YELLOW)
    return (words.moment if exact else words.relative)(schedule["next_run"]) or "none left"


def _is_turned_off(tasklet: TaskletView) -> bool:
    return tasklet.schedule_source == "command" and not tasklet.schedules


def _passed_over(schedule: ScheduleView) -> str:
    counts = {"skipped": schedule["skipped"], "missed": schedule["missed"]}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def _last(tasklet: TaskletView) -> str:
    for job in tasklet.recent[:1]:
        state = words.state(job["state"])
        return styled(f"{state} {words.relative(job['started_at'])}".strip(), getattr(state, "style", ""))
    return ""


def _rows(tasklet: TaskletView) -> Iterator[tuple[str, ...]]:
    runs = [
        (f"{each['words']} ({_source(each)})", _next(tasklet, each)) for each in tasklet.schedules[:_LISTED]
    ]
    if tasklet.schedule_count > _LISTED:
        runs.append((f"and {counted(tasklet.schedule_count - _LISTED, 'more schedule')}", ""))
    if (starts := _starts(tasklet)) or not runs:
        by_hand = "by hand (unscheduled by command)" if _is_turned_off(tasklet) else "by hand"
        runs.append((", ".join(starts) or by_hand, styled("suspended" * tasklet.suspended, YELLOW)))
    about = clipped(tasklet.doc.partition("\n")[0], 50)
    yield tasklet.name, *runs[0], _last(tasklet), words.hint(about)
    yield from (("", *each, "", "") for each in runs[1:])


def _notes(tasklet: TaskletView) -> Iterator[Line]:
    if tasklet.schedule_problem:
        yield styled(f"{tasklet.name}: {tasklet.schedule_problem}", RED)
    for schedule in tasklet.schedules[:_LISTED]:
        for passed in schedule["passed"][:1]:
            latest = f"the latest {words.relative(passed['last'])}: {passed['reason']}"
            yield styled(f"{tasklet.name}: {_passed_over(schedule)}", YELLOW), f"; {latest}"


def listing(tasklets: list[TaskletView]) -> Iterator[Line]:
    rows = [row for tasklet in tasklets for row in _rows(tasklet)]
    headings = ("TASKLET", "RUNS", "NEXT", "LAST", "ABOUT")
    yield from table(headings, rows, fit_last=True) if rows else ["No tasklets"]
    yield from spaced(line for tasklet in tasklets for line in _notes(tasklet))


def parameters_of(tasklet: TaskletView) -> tuple[Parameter, ...]:
    return msgspec.convert(tasklet.parameters, tuple[Parameter, ...])


def _parameter(each: Parameter) -> tuple[str, ...]:
    stars = each.passing if each.passing in ("*", "**") else ""
    default = "" if stars else "required" if each.required else as_json(each.default)
    return stars + each.name, shape_words(each.shape), default, each.help


def _hang_limit(limit: HangLimit) -> str:
    how = " without progress" * limit.without_progress + ", with only a warning" * limit.warn_only
    return f"{duration(limit.after)}{how}"


def schedules(tasklet: TaskletView) -> Iterator[Line]:
    if tasklet.schedule_problem:
        yield styled(tasklet.schedule_problem, RED)
    if _is_turned_off(tasklet):
        undo = f"tell {tasklet.profile} unschedule {tasklet.name} --reset"
        yield f"Its declared schedules are turned off. Undo that with: {undo}"
    for each in tasklet.schedules:
        last = each["last_job"] and f"{words.moment(each['last_run'])}, job {each['last_job']}"
        runs = counted(each["fired"], "run")
        yield styled(f"Runs {each['words']}", BOLD), f" ({_source(each)})"
        yield from fields(
            (
                ("Next", _next(tasklet, each, exact=True)), ("Last", last or "never"),
                ("Arguments", as_json(each["kwargs"]) if each["kwargs"] else ""),
                ("Policy", f"missed={each['missed_policy']}, overlap={each['overlap']}"),
                ("So far", ", ".join(filter(None, (runs, _passed_over(each))))),
                *((passed["kind"].title(), _stretch(passed)) for passed in each["passed"]),
            ),
            "  ",
        )  # fmt: skip
    if more := tasklet.schedule_count - len(tasklet.schedules):
        yield f"and {counted(more, 'more schedule')}"


def _stretch(passed: PassedSlots) -> str:
    last = f" to {words.clock(passed['last'])} ({passed['count']:,} slots)" if passed["count"] > 1 else ""
    return f"{words.clock(passed['first'])}{last}: {passed['reason']}"


def details(tasklet: TaskletView) -> Iterator[Line]:
    rate, retries, backoff = tasklet.rate, tasklet.retries, duration(tasklet.backoff)
    yield (
        styled(tasklet.name, BOLD),
        tasklet.signature,
        styled("  suspended" * tasklet.suspended, YELLOW),
    )
    yield from spaced([tasklet.doc] if tasklet.doc else [])
    yield ""
    yield from fields(
        (
            ("Defined at", f"{tasklet.file}:{tasklet.line}"), ("Runs", ", ".join(_starts(tasklet))),
            ("Pool", tasklet.pool), ("Priority", tasklet.priority),
            ("Retries", f"{retries}, with backoff from {backoff}" if retries else ""),
            ("Retries on", ", ".join(tasklet.retry_on).replace("builtins.", "")),
            ("Concurrency", tasklet.concurrency),
            ("Rate", rate and f"{rate[0]} in {duration(rate[1])}"), ("Rate group", tasklet.rate_group),
            ("Lock", tasklet.lock), ("At most once", "yes" * tasklet.at_most_once),
            ("Isolated", "yes" * tasklet.isolated),
            ("Hung after", tasklet.hung_after and _hang_limit(tasklet.hung_after)),
            ("Expects success", tasklet.expect_success and f"every {duration(tasklet.expect_success)}"),
            ("Jobs", words.counts(tasklet.counts)),
            ("Usually takes", duration(tasklet.usual_seconds)),
        )
    )  # fmt: skip
    yield from spaced(table(("PARAMETER", "TYPE", "DEFAULT", ""), map(_parameter, parameters_of(tasklet))))
    yield from spaced(schedules(tasklet))
    recent = [
        (job["id"], words.state(job["state"]), words.clock(job["started_at"]), duration(job["seconds"]))
        for job in tasklet.recent
    ]
    yield from spaced(table(("JOB", "STATE", "STARTED", "TOOK"), recent))
