"""One run of a flow against its record: which steps answer at once, and when the run unwinds to wait."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from msgspec import json
from msgspec.structs import replace

from ..client.jobs import Job
from ..client.steps import Steps
from ..model.errors import InvalidInput, JobError
from ..model.flows import MOST_BYTES, MOST_STEPS, History, Step, StepKind, StepReport, StepState, read_report
from ..model.secrets import may_name_a_secret, secrets_in
from ..model.signals import Abort, Cancelled, Defer, Waiting
from ..model.text import format_size, text_of_error
from . import step_values
from .run import Run

if TYPE_CHECKING:
    import asyncio

#: The step whose function the calling code is in, and that step's run.
current_step: ContextVar[tuple[Run, Step] | None] = ContextVar("current_step", default=None)
#: In a task that a flow has started: the position of that task's latest step.
_previous_step: ContextVar[int] = ContextVar("previous_step", default=0)
#: After this many turns of the event loop with no step under way, no task of the flow is about to begin one.
_QUIET_TURNS = 10
#: About the seconds that a replay spends on one step, and the shortest pause of a flow that lingers.
_REPLAY_COST, _FIRST_PAUSE = 0.000_01, 0.001


class Replay:
    def __init__(self, run: Run) -> None:
        self.run, self.history = run, run.history or History(run.now())
        steps = self.history.steps
        self._unreached = {(step.kind, step.name, step.number): step for step in steps}
        self._numbers: dict[tuple[str, str], count[int]] = defaultdict(lambda: count(1))
        self._positions = count(max((step.position for step in steps), default=0) + 1)
        self._size = sum(len(step.result) for step in steps if step.result)
        #: Steps that have failed in this run. Whether they run again depends on what the flow does next.
        self._failed: list[Step] = []
        #: Once it is set, every further step raises it, and so does the run's end, whoever catches it.
        self._end: BaseException | None = None
        self._under_way = _UnderWay()
        #: Only an `async def` flow has them.
        self.branches: Branches | None = None
        self._out_of_turn: set[tuple[str, str, int]] = set()
        #: What the run has logged since the last recorded step. An earlier run may have logged it too.
        self._held_log: list[str] | None = None
        run.beat = monotonic()
        if steps:
            self._held_log = []
            vars(run)["write"] = self._held_log.append

    def perform(
        self, kind: StepKind, name: str, fingerprint: bytes, work: Callable[[Step], Steps[Step]]
    ) -> Steps[bytes | None]:
        """The step's result: from its record, or else from `work`, which saves and returns the new record."""
        if self.branches and self.branches.has_current_task():
            step = yield from self._reach_in_branch(self.branches, kind, name, fingerprint)
        else:
            step = self._reach(kind, name, fingerprint)
        if step.state not in ("succeeded", "caught"):
            with self._under_way:
                yield from self._save_failures("caught")
                step = yield from self._attempt(step, work)
                if step.state == "waiting":
                    step = yield from self._linger(step, work)
            if step.state == "waiting":
                yield self._under_way
                raise self.end_with(Waiting())
        if step.report:
            self._heed(read_report(step.report))
        if step.result and may_name_a_secret(step.result.decode()):
            for secret in secrets_in(json.decode(step.result)):
                self.run.note_secret(secret)
        return step.result

    def key_of(self, step: Step) -> str:
        identity = (self.branches and self.branches.identities.get(step.position)) or step.label
        # The time tells apart the jobs of two stores, which have the same ids.
        return step_values.digest(f"{self.history.submitted_at} {self.run.job_id} {identity}".encode()).hex()

    def _reach_in_branch(
        self, branches: Branches, kind: StepKind, name: str, fingerprint: bytes
    ) -> Steps[Step]:
        """Tasks come to their steps in another order on each run, so here the arguments tell them apart."""
        if not fingerprint and (previous := _previous_step.get()):
            fingerprint = b"after %d" % previous
        call = kind, name, fingerprint
        branches.calls[call] += 1
        identity, recorded = f"{call} {branches.calls[call]}", branches.recorded[call]
        while recorded and (kind, name, recorded[-1]) not in self._unreached:
            recorded.pop()
        if number := recorded.pop() if recorded else 0:
            self._out_of_turn.add((kind, name, number))
        elif self._unreached:
            # The step is new if other tasks take what is on record. Otherwise its arguments have changed.
            with self._under_way:
                yield branches
        step = self._reach(kind, name, fingerprint, number)
        branches.identities[step.position] = identity
        _previous_step.set(step.position)
        return step

    def _reach(self, kind: StepKind, name: str, fingerprint: bytes, number: int = 0) -> Step:
        if self._end:
            raise self._end
        if (outer := current_step.get()) and outer[0] is self.run:
            raise InvalidInput(
                f"{name} was asked for inside the step {outer[1].name}; ask for it in the flow"
            )
        if self.run.cancelled:
            raise Cancelled
        self.run.beat = monotonic()
        if not number:
            while (kind, name, number := next(self._numbers[kind, name])) in self._out_of_turn:
                pass
        step = self._unreached.pop((kind, name, number), None)
        if self._held_log is not None:
            if step:
                self._held_log.clear()
            if not (step and self._unreached) or step.state in ("running", "failed"):
                self._release_log()
        if step is None:
            step = Step(next(self._positions), kind, name, number, fingerprint, "running", 0.0)
            self._check_limits(step)
        elif step.fingerprint != fingerprint and (step.child or step.state in ("succeeded", "caught")):
            raise self.end_with(
                Abort(
                    f"the step {step.label} has other arguments than those on record. Get values that can "
                    f"change, such as the time, in a step. To go on, retry with from_step={step.label!r}"
                )
            )
        step.fingerprint = fingerprint
        return step

    def _check_limits(self, step: Step) -> None:
        if step.position > MOST_STEPS or self._size > MOST_BYTES:
            limits = f"{MOST_STEPS:,} steps, with {format_size(MOST_BYTES)} of results"
            advice = "Give parts of its work to child flows, or let it submit a job to go on"
            raise self.end_with(Abort(f"a flow can have {limits}, and {step.label} is past that. {advice}"))

    def _release_log(self) -> None:
        held, self._held_log = self._held_log, None
        if held is not None:
            del vars(self.run)["write"]
            if held:
                self.run.write("".join(held))

    def _attempt(self, step: Step, work: Callable[[Step], Steps[Step]]) -> Steps[Step]:
        run, started_at = self.run, self.run.now()
        try:
            step = yield from work(step)
        except Defer:
            raise
        except Exception as error:
            failure = step_values.describe(error, run.clean(text_of_error(error)))
            report = json.encode(StepReport(failure, secrets=run.secrets_in(failure.parts)))
            self._failed.append(replace(step, started_at=started_at, finished_at=run.now(), report=report))
            raise
        if step.state == "failed":
            self._failed.append(step)
        self._size += len(step.result or b"")
        return step

    def _linger(self, step: Step, work: Callable[[Step], Steps[Step]]) -> Steps[Step]:
        """Look at a wait again, for at most as long as the replay after it would take.

        Otherwise a long loop of short waits would replay itself at each turn, and take quadratic time.
        Gathered waits share that time, as one replay serves them all.
        """
        pause = _FIRST_PAUSE
        while step.state == "waiting" and 2 * pause * self._under_way.count <= step.position * _REPLAY_COST:
            yield _Pause(pause)
            step = yield from self._attempt(step, work)
            pause *= 2
        return step

    def _heed(self, report: StepReport) -> None:
        run = self.run
        run.secrets += tuple(secret for secret in report.secrets if secret not in run.secrets)
        run.warnings += tuple(warning for warning in report.warnings if warning not in run.warnings)
        if report.failure:
            error: Any = step_values.rebuild(report.failure)
            if isinstance(error, JobError) and type(job := vars(error).get("job")) is int:
                error.job = Job(run.connect(), job)
            raise error

    def save(self, steps: list[Step]) -> Steps[None]:
        if saving := self.run.save_steps(steps):
            yield saving

    def _save_failures(self, state: StepState) -> Steps[None]:
        if self._failed:
            failed, self._failed = self._failed, []
            yield from self.save([replace(step, state=state) for step in failed])

    def end_with(self, end: BaseException) -> BaseException:
        self._end = self._end or end
        return self._end

    def finish(self, error: BaseException | None) -> Steps[None]:
        """The flow's function has returned, or raised `error`. Steps that its other tasks are in may end."""
        end, self._end = self._end, self._end or Cancelled()
        self._release_log()
        if end or isinstance(error, Exception | None):
            if self._under_way.count:
                yield self._under_way
            went_on = isinstance(end, Waiting) or not (end or error)
            yield from self._save_failures("caught" if went_on else "failed")
        if end and end is not error:
            raise end


class Branches:
    """The tasks that a flow starts, as with `asyncio.gather`. Awaiting it lets them replay their steps."""

    def __init__(self, steps: list[Step]) -> None:
        import asyncio

        self._asyncio, self._main_task = asyncio, asyncio.current_task()
        #: For each kind, name and fingerprint: the numbers on record, highest first, and this run's calls.
        self.recorded: dict[tuple[str, str, bytes], list[int]] = defaultdict(list)
        self.calls: Counter[tuple[str, str, bytes]] = Counter()
        for step in sorted(steps, key=lambda step: -step.number):
            self.recorded[step.kind, step.name, step.fingerprint].append(step.number)
        #: By position: what stands for a step in its key, since its number can differ between attempts.
        self.identities: dict[int, str] = {}

    def has_current_task(self) -> bool:
        loop = self._asyncio._get_running_loop()
        return loop is not None and self._asyncio.current_task(loop) is not self._main_task

    def block(self) -> None:
        pass

    async def wait(self) -> None:
        for _ in range(_QUIET_TURNS):
            await self._asyncio.sleep(0)


class _Pause:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def block(self) -> None:
        sleep(self._seconds)

    async def wait(self) -> None:
        import asyncio

        await asyncio.sleep(self._seconds)


class _UnderWay:
    """Counts the steps that a flow is in. Awaiting it lets each of the flow's tasks get as far as it can."""

    def __init__(self) -> None:
        self.count = 0
        self._none_left: asyncio.Event | None = None

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if self._none_left and not self.count:
            self._none_left.set()

    def block(self) -> None:
        pass

    async def wait(self) -> None:
        import asyncio

        event = self._none_left = self._none_left or asyncio.Event()
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS:
            if self.count:
                quiet_turns = 0
                event.clear()
                await event.wait()
            await asyncio.sleep(0)
            quiet_turns += 1
