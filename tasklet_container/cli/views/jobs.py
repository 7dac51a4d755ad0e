"""Jobs, and the attempts at them."""

from __future__ import annotations

from ...model.reporting import counted, duration
from ..output import BOLD, RED, YELLOW, clipped, fields, one_line, styled, table
from . import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ...model.jobs import Error, JobView
    from ...model.replies import JobPage, RunView, StepView
    from ..output import Line

_BRIEF = 70
#: Of a longer flow, the latest are shown.
_MOST_STEPS = 100


def as_json(value: object, indent: int | None = None) -> str:
    import json

    return json.dumps(value, ensure_ascii=False, indent=indent)


def _value(value: object) -> str:
    return "" if value is None else as_json(value)


def _brief(text: str) -> str:
    return clipped(one_line(text[: 2 * _BRIEF]), _BRIEF)


def waiting(job: JobView) -> str:
    if not (reason := job.waiting_for):
        return ""
    is_timed = ", in " in reason  # A delay or a backoff says itself when it ends.
    estimate = f" (about {duration(job.estimate)})" if job.estimate and not is_timed else ""
    return f"waiting for {reason}{estimate}"


def cause(error: Error) -> str:
    return ": ".join(filter(None, (error.type, error.message)))


def _detail(job: JobView) -> str:
    if job.state == "queued":
        return waiting(job)
    if job.state == "running":
        return "being cancelled" if job.cancel_requested else _brief(words.progress_words(job.progress))
    if job.error:
        return _brief(cause(job.error))
    if job.warnings:
        return styled(_brief(f"warning: {job.warnings[0]}"), YELLOW)
    return _brief(job.message or _value(job.result))


def listing(page: JobPage) -> Iterator[Line]:
    if not page["jobs"]:
        yield "No jobs"
    yield from table(
        ("ID", "TASKLET", "TOPIC", "NAME", "STATE", "SUBMITTED", "TOOK", "ATTEMPTS", "PAYLOAD", "DETAIL"),
        [
            (job.id, job.tasklet, job.topic, job.name, words.state(job.state),
             words.clock(job.submitted_at), _took(job), job.attempts if job.attempts > 1 else "",
             _brief(_value(job.payload)), _detail(job))
            for job in page["jobs"]
        ],
    )  # fmt: skip
    if page["before"]:
        yield words.hint(f"For older ones, add: --before {page['before']}")


def _took(job: JobView) -> str:
    return "" if job.state == "queued" else words.took(job.started_at, job.finished_at)


def details(job: JobView, runs: list[RunView], steps: list[StepView]) -> Iterator[Line]:
    yield styled(f"Job {job.id}", BOLD), "  ", words.state(job.state), f"  {waiting(job)}".rstrip()
    yield from fields(
        (
            ("Tasklet", job.tasklet), ("Profile", job.profile), ("Queue", job.queue),
            ("Topic", job.topic), ("Name", job.name), ("Note", job.note), ("Actor", job.actor),
            ("Batch", job.batch), ("Unique key", job.unique), ("Priority", job.priority),
            ("Arguments", _value(job.arguments or None)), ("Payload", _value(job.payload)),
            ("Asked by", job.asked_by), ("Scheduled for", words.moment(job.scheduled_for)),
            ("Submitted", words.moment(job.submitted_at)), ("Finished", words.moment(job.finished_at)),
            ("Expires", words.moment(job.expires_at)),
            ("Progress", words.progress_words(job.progress)), ("Result", _value(job.result)),
            ("Message", job.message), ("Error", job.error and styled(cause(job.error), RED)),
        )
    )  # fmt: skip
    yield from _steps(steps)
    for run in runs:
        when = f"  {words.clock(run['started_at'])}, {words.took(run['started_at'], run['finished_at'])}"
        yield ""
        yield (
            styled(f"Attempt {run['attempt']}", BOLD), "  ", words.state(run["outcome"] or "running"),
            when if run["started_at"] else "", words.hint(f"  on {run['run_by']}" if run["run_by"] else ""),
        )  # fmt: skip
        yield from (styled(f"  warning: {warning}", YELLOW) for warning in run["warnings"])
        if error := run["error"]:
            trace = error.traceback or ""
            text = trace if error.message in trace else f"{cause(error)}\n{trace}"
            yield from (f"  {line}" for line in text.rstrip().split("\n"))


def _steps(steps: list[StepView]) -> Iterator[Line]:
    if steps:
        yield ""
    if len(steps) > _MOST_STEPS:
        yield words.hint(f"For the {counted(len(steps) - _MOST_STEPS, 'step')} before these, add: --json")
    yield from table(
        ("STEP", "KIND", "STATE", "STARTED", "TOOK", "CHILD", "DETAIL"),
        [
            (step["name"] + (f"#{step['number']}" if step["number"] > 1 else ""), step["kind"],
             words.state(step["state"]), words.clock(step["started_at"]),
             "" if step["state"] == "interrupted" else words.took(step["started_at"], step["finished_at"]),
             " ".join(f"{kind} {step[kind]}" for kind in ("job", "batch") if step[kind]), _step_detail(step))
            for step in steps[-_MOST_STEPS:]
        ],
    )  # fmt: skip


def _step_detail(step: StepView) -> str:
    if error := step["error"]:
        said = ": ".join(filter(None, (error["type"], error["message"])))
        return _brief(f"caught {said}" if step["caught"] else said)
    if step["state"] == "waiting" and step["due_at"]:
        return f"until {words.moment(step['due_at'])}"
    return "a large result" if step["abridged"] else _brief(_value(step["result"]))


def ending(job: JobView) -> Line:
    """How a job ended, for whoever waited for it."""
    name = f"Job {job.id}"
    if error := job.error:
        if error.message.startswith(error.outcome) and not error.type:
            return styled(f"{name} {error.message}", RED)
        attempts = f" after {job.attempts} attempts" if job.attempts > 1 else ""
        return styled(f"{name} {error.outcome}{attempts}: ", RED), cause(error)
    warned = f" with {counted(len(job.warnings), 'warning')}" if job.warnings else ""
    return (
        styled(f"{name} {job.state}{warned} in {_took(job)}", YELLOW)
        if warned
        else words.hint(f"{name} {job.state} in {_took(job)}")
    )
