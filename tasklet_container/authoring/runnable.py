"""Calling a tasklet: the hot path of a host. Whatever can be decided at load is."""

import inspect
from collections.abc import Awaitable, Callable, Generator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

import msgspec
import pluggy

from ..model.annotations import signature_of
from ..model.arguments import secret_paths
from ..model.checks import Misfit, apply_at, unknown_name
from ..model.conversion import Converter, collection_of, mapping_of
from ..model.encoding import Digits, exact_decoder, restore
from ..model.reserved import RESERVED
from ..model.secrets import is_secret, mark_secrets, may_name_a_secret, secrets_in
from ..model.signals import Abort
from ..model.tasklets import Shape, Tasklet
from .monitor import Monitor
from .parameters import Parameters
from .run import Run

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_digits = exact_decoder(dict[str, Any], Digits)
_Kind = inspect.Parameter
_UNFINISHED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})


class Runnable:
    """`hook` is `tasklet_run`, or None where only the built-in implementation exists."""

    is_async = False

    def __init__(
        self,
        description: Tasklet,
        function: Callable[..., Any],
        parameters: Parameters,
        hook: pluggy.HookCaller | None,
    ) -> None:
        self.description = description
        self._hook = hook
        self._supplies = parameters.supplies
        self._cleans_up = any(supply.cleans_up for supply in self._supplies)
        self._function = _by_name(function, parameters.signature)
        self._converters = {
            p.name: _whole(p.passing, parameters.converters[p.name]) for p in description.parameters
        }
        self._unchanged = {name: converter.unchanged for name, converter in self._converters.items()}
        self._required = [p.name for p in description.parameters if p.required]
        self._decode = _decode_digits if parameters.takes_decimals else _decode
        self._secret_paths = secret_paths(description)
        self._secret_defaults = parameters.secret_defaults
        self._may_hold_secrets = any(
            is_secret(p.name) or p.passing == "**" or _may_hold_secrets(p.shape)
            for p in description.parameters
        )
        first = description.parameters[0].name if description.parameters else ""
        self._first_key = b"{%b:" % msgspec.json.encode(first)

    def call(self, arguments: bytes, run: Run) -> Any:
        """Run with the JSON object that `Binder` made. Raises `Abort` where that no longer fits."""
        given = self._convert(arguments, run)
        if self._hook is not None:
            return self._hook(**self._hook_arguments(given, run))
        if self._supplies:
            return self._invoke(given, run)
        value = self._function(**given)
        return _finished(value, run) if type(value) in _UNFINISHED else value

    def call_with_first(self, value: bytes, run: Run) -> Any:
        """Run with one JSON value, such as a queue's payload, as the caller's first argument."""
        return self.call(b"%b%b}" % (self._first_key, value), run)

    def _convert(self, arguments: bytes, run: Run) -> dict[str, Any]:
        try:
            given = self._decode(arguments)
            if self._secret_defaults:
                run.secrets += self._secret_defaults
            # A queue's payload comes unmarked, since a queue does not know its readers' annotations.
            if self._secret_paths or arguments.find(RESERVED) >= 0:
                given = mark_secrets(given, self._secret_paths)
                run.secrets += tuple(secrets_in(given))
                given = restore(given)
            elif self._may_hold_secrets and may_name_a_secret(arguments.decode()):
                run.secrets += tuple(secrets_in(given))
            unchanged = self._unchanged
            for name, value in given.items():
                if name not in unchanged:
                    raise Abort(f"{self.description.name} {unknown_name('parameter', name, list(unchanged))}")
                if type(value) not in unchanged[name]:
                    given[name] = apply_at(name, self._converters[name].convert, value)
            for name in self._required:
                if name not in given:
                    raise Misfit("is missing").at(name)
        except (Misfit, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Abort(f"{self.description.name}: {error}") from None
        return given

    def _hook_arguments(self, given: dict[str, Any], run: Run) -> dict[str, Any]:
        def call() -> Any:
            return self._invoke(dict(given), run)

        return {"tasklet": self.description, "arguments": given, "monitor": Monitor(run), "call": call}

    def _invoke(self, given: dict[str, Any], run: Run) -> Any:
        if not self._cleans_up:
            for name, make, wants_monitor, _, _ in self._supplies:
                given[name] = make(monitor=Monitor(run)) if wants_monitor else make()
            return _finished(self._function(**given), run)
        with ExitStack() as stack:
            for name, make, wants_monitor, cleans_up, _ in self._supplies:
                made = make(monitor=Monitor(run)) if wants_monitor else make()
                given[name] = stack.enter_context(made) if cleans_up else made
            return _finished(self._function(**given), run)


class AsyncRunnable(Runnable):
    """Nothing happens, not even conversion, until the coroutine is awaited."""

    is_async = True

    async def call(self, arguments: bytes, run: Run) -> Any:
        given = self._convert(arguments, run)
        if self._hook is not None:
            return await _await_hook(self._hook.get_hookimpls(), self._hook_arguments(given, run))
        if self._supplies:
            return await self._invoke(given, run)
        value = self._function(**given)
        value = await value if type(value) is CoroutineType else await _settled(value)
        return await _settled(value) if type(value) in _UNFINISHED else value

    async def _invoke(self, given: dict[str, Any], run: Run) -> Any:
        async with AsyncExitStack() as stack:
            for name, make, wants_monitor, cleans_up, is_async in self._supplies:
                made = make(monitor=Monitor(run)) if wants_monitor else make()
                if cleans_up:
                    made = await stack.enter_async_context(made) if is_async else stack.enter_context(made)
                elif is_async:
                    made = await made
                given[name] = made
            return await _settled(self._function(**given))


async def _await_hook(implementations: list[pluggy.HookImpl], arguments: dict[str, Any]) -> Any:
    """Call a hook as pluggy does, last first, but keep each wrapper open while the run is awaited."""
    *inner, outer = implementations
    answer: Any = outer.function(*(arguments[name] for name in outer.argnames))
    if outer.wrapper:
        return await _wrapped(answer, partial(_await_hook, inner, arguments))
    return await (_await_hook(inner, arguments) if answer is None and inner else _settled(answer))


async def _wrapped(wrapper: Generator[None, Any, Any], inner: Callable[[], Awaitable[Any]]) -> Any:
    try:
        next(wrapper)
        try:
            result = await inner()
        except BaseException as error:
            wrapper.throw(error)
        else:
            wrapper.send(result)
    except StopIteration as stop:
        return stop.value
    wrapper.close()
    raise RuntimeError("a tasklet_run wrapper must yield only once")


async def _settled(value: Any) -> Any:
    if inspect.isawaitable(value):
        value = await value
    while type(value) is CoroutineType:
        value = await value
    return _unless_generator(value)


def _finished(value: Any, run: Run) -> Any:
    """A `def` that returns a coroutine, as a plain wrapper of an `async def` does, has yet to do its work."""
    return run.wait_for(_settled(value)) if type(value) is CoroutineType else _unless_generator(value)


def _unless_generator(value: Any) -> Any:
    if type(value) in (GeneratorType, AsyncGeneratorType) and value.__name__ != "<genexpr>":
        raise Abort(f"it returned the generator {value.__name__}, whose code has not run; return a list")
    return value


def _whole(passing: str, item: Converter) -> Converter:
    if passing == "*":
        return collection_of(list, item)
    return mapping_of(Converter(Shape("str")), item) if passing == "**" else item


def _may_hold_secrets(shape: Shape) -> bool:
    if shape.kind == "list":
        return _may_hold_secrets(shape.item or Shape())
    return shape.kind in ("any", "dict") or any(
        is_secret(f.name) or _may_hold_secrets(f.shape) for f in shape.fields
    )


def _by_name(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """The function, taking every argument by name: `*args` as a list and `**kwargs` as a dict."""
    parameters = signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY)]
    if len(names) == len(parameters) and _wrappers_take(function, names):
        return function

    def call(**given: Any) -> Any:
        bound = signature.bind_partial()
        bound.arguments.update(given)
        bound.apply_defaults()
        named = {name: value for name, value in bound.kwargs.items() if name in given or name not in names}
        return function(*bound.args, **named)

    return call


def _wrappers_take(function: Callable[..., Any], names: list[str]) -> bool:
    """`functools.wraps` shows the inner function's signature, but a wrapper may take only `*args`."""
    while hasattr(function, "__wrapped__"):
        if inspect.isfunction(wrapper := getattr(function, "__func__", function)):
            try:
                signature_of(wrapper, follow_wrapped=False).bind_partial(**dict.fromkeys(names))
            except TypeError:
                return False
        function = function.__wrapped__
    return True
