"""`tell run`."""

from __future__ import annotations

import os
import signal
import sys
from time import monotonic

from ...model.errors import ContainerError, Unavailable
from ...model.home import working_folder
from ...model.reporting import duration, return_code
from .. import output
from ..context import HungUp
from ..following import follow_job
from ..live import Footer
from ..parsing import Verbatim
from ..views import jobs as view
from ..views import words

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...model.jobs import JobView
    from ...model.replies import Added, TaskletView
    from ..context import Context

#: Seconds between looks at a job that does not change, and between lines about its progress in a pipe.
_PACE, _PIPE_PACE = 0.25, 5.0


def run(
    context: Context, tasklet: str, arg: list[str], detach: bool, actor: str | None, **options: object
) -> int:
    request = {
        "profile": context.profile, "tasklet": tasklet, "cwd": working_folder(), "actor": actor,
        "options": {name: value for name, value in options.items() if value is not None},
        **_arguments(context, tasklet, arg),
    }  # fmt: skip
    if detach:
        show_added(context, add_job(context, "submit", request))
        return 0
    canceller, reporter = _Canceller(context), _Reporter()
    before = signal.signal(signal.SIGINT, canceller.on_interrupt)
    try:
        id = add_job(context, "submit", request)
        canceller.take(id)
        for job, attempt, text in follow_job(context, id, pace=_PACE, say=reporter.footer.say):
            reporter.update(job, attempt, text)
    finally:
        signal.signal(signal.SIGINT, before)
        reporter.footer.draw("")
    code = return_code(job.state, bool(job.warnings))
    if code or reporter.footer.is_live:
        output.note(view.ending(job))
    show_result(context, job, job)
    return code


def _arguments(context: Context, tasklet: str, given: list[str]) -> dict[str, Any]:
    if not any(isinstance(word, Verbatim) and "=" in word for word in given):
        return {"words": given}
    # The container would take such a word for NAME=VALUE, so the others are sorted here.
    from ...model.arguments import Binder
    from ...model.tasklets import Tasklet
    from ..views.tasklets import parameters_of

    info: TaskletView = context.ask("info", tasklet=tasklet)
    binder = Binder(Tasklet(info.name, info.plugin, parameters=parameters_of(info)))
    args, kwargs = binder.split_words([word for word in given if not isinstance(word, Verbatim)])
    return {"args": args + [word for word in given if isinstance(word, Verbatim)], "kwargs": kwargs}


def add_job(context: Context, method: str, request: dict[str, Any]) -> int:
    """Makes one job, even if the answer is lost and the request is sent again."""
    request = request | {"sender": os.urandom(12).hex(), "number": 1}
    try:
        answer: Added = context.request(method, **request)
    except HungUp:
        answer = context.insist(method, **request)
    if answer["duplicate"]:
        output.note(words.hint(f"Job {answer['id']} already has that unique key, so no job was added"))
    return answer["id"]


def show_added(context: Context, id: int) -> None:
    context.show(context.insist("job", id=id) if context.json else None, [str(id)])


def show_result(context: Context, job: JobView, answer: object) -> None:
    """Text comes as it is, anything else as JSON, and None not at all. `answer` is what `--json` prints."""
    result: object = job.result
    is_shown = sys.stdout.isatty()
    if context.json or result is None:
        context.show(answer, ())
        return
    if isinstance(result, dict) and not is_shown:
        from ...model.reserved import bytes_of

        if (data := bytes_of(result)) is not None:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
            return
    text = result if isinstance(result, str) else view.as_json(result, 2 if is_shown else None)
    if is_shown:
        output.write([text.removesuffix("\n")])
    else:  # For a program it is data, which must come through unchanged.
        print(text.removesuffix("\n"), flush=True)


class _Canceller:
    """The first Ctrl-C cancels the job, the second forces it, and the third only leaves."""

    def __init__(self, context: Context) -> None:
        self._context, self._presses = context, 0
        self._job: int | None = None

    def on_interrupt(self, *_: object) -> None:
        self._presses += 1
        if self._presses > (1 if self._job is None else 2):
            raise KeyboardInterrupt
        if self._job is not None:
            self.take(self._job)

    def take(self, job: int) -> None:
        """Also acts on a Ctrl-C that came before the job had an id."""
        self._job = job
        if self._presses:
            try:
                self._context.request("cancel", ids=[job], force=self._presses > 1)
            except ContainerError as error:
                raise Unavailable(f"Job {job} could not be cancelled, and will still run. {error}") from None


class _Reporter:
    """Tells stderr what a job is doing: in a footer on a terminal, and else in a line now and then."""

    def __init__(self) -> None:
        self.footer = Footer()
        self._since = monotonic()
        self._attempt, self._state, self._is_cancelling = 1, "queued", False
        self._said, self._said_at = "", self._since

    def update(self, job: JobView, attempt: int, text: str) -> None:
        if attempt != self._attempt:
            self._attempt = attempt
            self.footer.say(words.hint(f"Attempt {attempt}"))
        if text:
            self.footer.say(text.removesuffix("\n"))
        if job.state != self._state:
            self._state, self._since = job.state, monotonic()
        if job.cancel_requested and job.state == "running" and not self._is_cancelling:
            self._is_cancelling = True
            self.footer.say(output.styled(f"Cancelling job {job.id}; Ctrl-C again forces it", output.YELLOW))
        if job.state == "running":
            self._running(job)
        elif job.state == "queued" and monotonic() - self._since >= _PACE:  # Every job waits an instant.
            self._queued(job)

    def _queued(self, job: JobView) -> None:
        line, reason = f"Job {job.id} is {view.waiting(job)}", (job.waiting_for or "").partition(",")[0]
        self.footer.draw(output.styled(line, output.YELLOW))
        if not self.footer.is_live and reason != self._said:
            self._said = reason
            self.footer.say(line)

    def _running(self, job: JobView) -> None:
        progress, elapsed = words.progress_words(job.progress), monotonic() - self._since
        if self.footer.is_live:
            bar, share = words.bar(job.progress), words.share(job.progress)
            times = f"  {duration(int(elapsed))}" if elapsed >= 1 else ""
            if share and share < 1 and elapsed >= 2:
                times += f", about {duration(int(elapsed * (1 - share) / share) + 1)} left"
            self.footer.draw(
                (bar, " " * bool(bar), progress or f"Job {job.id} is running", words.hint(times))
            )
        elif progress and progress != self._said and monotonic() - self._said_at >= _PIPE_PACE:
            self._said, self._said_at = progress, monotonic()
            self.footer.say(progress)
