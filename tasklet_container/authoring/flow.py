"""`Flow`: work of several steps that resumes where it stopped."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from functools import partial
from typing import Any, ParamSpec, TypeVar, overload

import msgspec

from ..client.results import Function, as_returned_by, result_converter
from ..client.steps import Ask, Steps, awaitable, block_on, blocking
from ..client.tasklets import TaskletHandle, as_items
from ..model.context import current_run
from ..model.durations import Duration, one_duration, to_seconds
from ..model.encoding import check_name, decode
from ..model.errors import InvalidInput
from ..model.flows import Step, StepKind, StepReport
from ..model.home import working_folder
from ..model.secrets import secrets_in
from ..model.signals import Abort
from .monitor import Monitor
from .replay import Branches, Replay, current_step
from .run import Run
from .step_values import fingerprint

P = ParamSpec("P")
T = TypeVar("T")
#: A tasklet's name, its function, or a handle, which can carry options.
Child = str | Callable[..., Any] | TaskletHandle[..., Any]


class Flow:
    """Supplied to a parameter with this annotation. `Flow()` makes a loose one, which records nothing."""

    __slots__ = ("_replay", "_run")

    def __init__(self, run: Run | None = None) -> None:
        self._run = run or Run()
        self._replay = Replay(self._run)

    @property
    def key(self) -> str:
        """Inside a step: a text that is the same on each attempt at it, and that no other step has."""
        if (current := current_step.get()) is None:
            raise InvalidInput("flow.key belongs to a step; read it inside the step's function")
        return self._replay.key_of(current[1])

    # Steps

    def step(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function, unless an earlier run has. The result is on disk before this returns."""
        result: T = block_on(self._step(function, args, kwargs))
        return result

    @overload
    async def astep(
        self, function: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def astep(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def astep(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A plain `def` is called on a thread."""
        return await _await_steps(self._step(function, args, kwargs))

    def _step(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Steps[Any]:
        while isinstance(function, partial) and not hasattr(function, "__name__"):
            args, kwargs = function.args + args, function.keywords | kwargs
            function = function.func
        name = getattr(function, "__name__", type(function).__name__)
        if not callable(function) or name == "<lambda>":
            raise InvalidInput(
                f"A step is a function with a name, and then its arguments; got {function!r:.100}"
            )
        # The converter is cached by function, and must not keep a method's object alive.
        annotated = (
            getattr(function, "__func__", function)
            if inspect.isroutine(function)
            else type(function).__call__
        )
        try:
            result_converter(annotated)
        except InvalidInput as error:
            raise InvalidInput(f"{name} cannot be a step, as its result would be stored: {error}") from None
        work = partial(self._run_step, _Call(self._run, function, args, kwargs))
        arguments = fingerprint([args, kwargs]) if args or kwargs else b""
        return _typed(annotated, (yield from self._replay.perform("step", name, arguments, work)))

    def _run_step(self, call: _Call, step: Step) -> Steps[Step]:
        run, warned = self._run, len(self._run.warnings)
        call.step = step = Step(
            step.position, "step", step.name, step.number, step.fingerprint, "running", run.now()
        )
        yield from self._replay.save([step])
        value = yield call
        step = msgspec.structs.replace(step, state="succeeded", finished_at=run.now())
        secrets: tuple[str, ...] = ()
        if value is not None:
            try:
                step.result = run.encode(value, "its result")
            except InvalidInput as error:  # A retry would repeat the step's work, only to fail again.
                raise self._replay.end_with(Abort(f"the step {step.label} has run, but {error}")) from None
            secrets = run.secrets_in(step.result)
        if secrets or len(run.warnings) > warned:
            step.report = msgspec.json.encode(
                StepReport(None, tuple(map(run.clean, run.warnings[warned:])), secrets)
            )
        yield from self._replay.save([step])
        return step

    # Waits

    def _sleep(self, duration: Duration | datetime | None = None, **units: float) -> Steps[None]:
        """For a duration, counted from when the flow first came here, or until a `datetime`."""
        if isinstance(duration, datetime):
            duration = max(duration.timestamp() - self._run.now(), 0)
        seconds = one_duration(duration, units)
        if not self._run.job_id:
            return Monitor(self._run).sleep(seconds)
        yield from self._replay.perform("sleep", "sleep", b"", partial(self._wait, seconds=seconds))

    sleep, asleep = blocking(_sleep), awaitable(_sleep)

    def _receive(self, name: str, timeout: Duration | None = None) -> Steps[Any]:
        """The data of the oldest signal of that name which has not been received. Raises `TimeoutError`."""
        work = partial(self._wait, seconds=None if timeout is None else to_seconds(timeout))
        data = yield from self._replay.perform("receive", check_name(name, "a signal's name"), b"", work)
        self._run.secrets += tuple(secrets_in(value := _typed(None, data)))
        return value

    receive, areceive = blocking(_receive), awaitable(_receive)

    def _wait(self, step: Step, method: str = "flow.wait", **parameters: Any) -> Steps[Step]:
        run = self._run
        if not run.job_id:
            raise InvalidInput(f"flow.{step.kind} needs a job; run this flow in a container or a Sandbox")
        plain = msgspec.to_builtins(step)
        answer = yield Ask(run.connect(), method, id=run.job_id, claim=run.claim, step=plain, **parameters)
        return msgspec.convert(answer, Step)

    # Children

    def _call(self, tasklet: Child, /, *args: Any, **kwargs: Any) -> Steps[Any]:
        """The result of one child job. Raises `JobFailed` or `JobCancelled`."""
        function, result = yield from self._children("call", tasklet, [(args, kwargs)])
        return _typed(function, result)

    call, acall = blocking(_call), awaitable(_call)

    def _map(self, tasklet: Child, items: Iterable[Any]) -> Steps[list[Any]]:
        """One child job for each item, as in `submit_many`. Once all have ended, the first failure raises."""
        function, results = yield from self._children("map", tasklet, as_items(items))
        return [as_returned_by(function, result) for result in decode(results or b"[]")]

    map, amap = blocking(_map), awaitable(_map)

    def _children(
        self, kind: StepKind, tasklet: Child, items: list[Any]
    ) -> Steps[tuple[Function, bytes | None]]:
        handle = tasklet if isinstance(tasklet, TaskletHandle) else self._run.connect().tasklet(tasklet)
        name = handle.name.rpartition(":")[2].rpartition(".")[2]

        def work(step: Step) -> Steps[Step]:
            if step.child:
                return self._wait(step)
            return self._wait(step, "flow.start", items=items, cwd=working_folder(), **handle._address)

        # An item's options, which come third, are not among its arguments.
        arguments = fingerprint([item if type(item) is dict else item[:2] for item in items])
        return handle._function, (yield from self._replay.perform(kind, name, arguments, work))


def _typed(function: Function, result: bytes | None) -> Any:
    """The first run gets its result from the record too, so that a replay cannot differ from it."""
    return as_returned_by(function, None if result is None else decode(result))


@awaitable
def _await_steps(steps: Steps[Any]) -> Steps[Any]:
    return steps


class _Call:
    """Calling a step's function, from a flow that blocks or from one that awaits."""

    step: Step

    def __init__(
        self, run: Run, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._run, self._function, self._call = run, function, partial(function, *args, **kwargs)

    def block(self) -> Any:
        token = current_step.set((self._run, self.step))
        try:
            if not inspect.iscoroutine(value := self._call()):
                return value
            if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
                value.close()
                raise InvalidInput(f"In `async def`, write: await flow.astep({self.step.name}, ...)")
            return self._run.wait_for(value)
        finally:
            current_step.reset(token)

    async def wait(self) -> Any:
        import asyncio

        token = current_step.set((self._run, self.step))
        try:
            is_async = inspect.iscoroutinefunction(self._function)
            value = self._call() if is_async else await asyncio.to_thread(self._call)
            return await value if inspect.isawaitable(value) else value
        finally:
            current_step.reset(token)


@contextmanager
def flow_of_run() -> Iterator[Flow]:
    """Supplies the current run's flow, and ends it as its steps require."""
    flow = Flow(current_run.get())
    try:
        yield flow
    except BaseException as error:
        block_on(flow._replay.finish(error))
        raise
    block_on(flow._replay.finish(None))


@asynccontextmanager
async def flow_of_async_run() -> AsyncIterator[Flow]:
    flow = Flow(current_run.get())
    flow._replay.branches = Branches(flow._replay.history.steps)
    try:
        yield flow
    except BaseException as error:
        await _await_steps(flow._replay.finish(error))
        raise
    await _await_steps(flow._replay.finish(None))
