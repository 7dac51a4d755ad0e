"""How a call that waits is written once, and offered both blocking and awaitable.

Such a call is a generator. It yields each step that it must wait for, and is sent the step's result:

    def _log(self) -> Steps[str]:
        return str((yield Ask(self._container, "log", id=self.id)))

    log, alog = blocking(_log), awaitable(_log)
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

from .requests import SLACK

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .container import Container

P = ParamSpec("P")
T = TypeVar("T")


class Step(Protocol):
    def block(self) -> Any: ...

    async def wait(self) -> Any: ...


Steps = Generator[Step, Any, T]


class Ask:
    """The step of one request to the container."""

    def __init__(self, container: Container, method: str, /, **parameters: Any) -> None:
        self._transport, self._method, self._parameters = container.transport, method, parameters

    def block(self) -> Any:
        return self._transport.request(self._method, self._parameters)

    async def wait(self) -> Any:
        import asyncio

        timeout = self._parameters.get("timeout")
        answer = asyncio.wrap_future(self._transport.send(self._method, self._parameters))
        return await (asyncio.wait_for(answer, timeout + SLACK) if timeout else answer)


class ResultOf:
    """The step of waiting for work that another thread is doing."""

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def block(self) -> Any:
        return self._future.result()

    async def wait(self) -> Any:
        import asyncio

        return await asyncio.wrap_future(self._future)


def block_on(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = step.block()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def blocking(call: Callable[P, Steps[T]]) -> Callable[P, T]:
    @wraps(call)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(call(*args, **kwargs))

    run.__name__ = call.__name__.lstrip("_")
    return run


def awaitable(call: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(call)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        steps = call(*args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    result = await step.wait()
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    run.__name__ = "a" + call.__name__.lstrip("_")
    return run
