"""What a step's record keeps of the step's arguments and of its error. Nothing is pickled."""

import os
import sys
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from hashlib import blake2b
from typing import Any, cast

import msgspec

from ..model.encoding import decode, encode, to_json
from ..model.errors import InvalidInput
from ..model.flows import Failure, failure_of

_LONGEST_MESSAGE, _LARGEST_PART = 4000, 64 << 10
_SCALARS = (str, int, float, bytes, Decimal, os.PathLike)


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def fingerprint(arguments: object) -> bytes:
    """Equal arguments give the same one in any process, whatever the order of their sets and keys."""
    try:
        return digest(_encode_sorted(arguments))
    except (TypeError, ValueError):  # Not every set and dict can be sorted as it is.
        return digest(_encode_sorted(_sortable(arguments)))
    except RecursionError:
        raise InvalidInput("a step's arguments are nested too deeply, or contain themselves") from None


def _sortable(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted(map(fingerprint, value.items()))
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, list | tuple):
        return [fingerprint(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return _sortable({name: getattr(value, name) for name in dir(value) if _is_field(value, name)})


def _is_field(value: object, name: str) -> bool:
    return not name.startswith("_") and not callable(getattr(type(value), name, None))


def _comparable(value: Any) -> Any:
    """For what JSON has no form for. Whatever can be closed, such as a connection, counts by its type."""
    kind = type(value)
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    with suppress(TypeError):
        return to_json(value)
    if hasattr(kind, "close") or hasattr(kind, "aclose"):
        return kind.__name__
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__
    if hasattr(kind, "to_dict"):
        return value.to_dict()
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    public = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return [kind.__name__, {name: item for name, item in public.items() if isinstance(item, _SCALARS)}]


_encode_sorted = msgspec.json.Encoder(enc_hook=_comparable, order="deterministic").encode


def describe(error: Exception, message: str) -> Failure:
    """Arguments that JSON cannot hold give way to the error's text, and such attributes are left out."""
    with_file = error.__reduce__()[1] if isinstance(error, OSError) else error.args
    arguments = with_file if _can_be_kept(with_file) else [message[:_LONGEST_MESSAGE]]
    attributes = {name: value for name, value in vars(error).items() if _can_be_kept(value)}
    return failure_of(type(error), message[:_LONGEST_MESSAGE], encode([arguments, attributes], "the error"))


def _can_be_kept(value: object) -> bool:
    with suppress(InvalidInput):
        return bool(encode(value, "the error", _LARGEST_PART))
    return False


def rebuild(failure: Failure) -> Exception:
    """An exception of the nearest class that this process has and can make."""
    arguments, attributes = decode(failure.parts)
    for name in failure.types:
        module, _, path = name.partition(":")
        with suppress(Exception):
            kind: Any = reduce(getattr, path.split("."), sys.modules[module])
            if issubclass(kind, Exception):
                is_own_class = name == failure.types[0]
                error = _instance(kind, arguments if is_own_class else [failure.message], failure.message)
                vars(error).update(attributes)
                return error
    return Exception(failure.message)


def _instance(kind: Any, arguments: list[Any], message: str) -> Exception:
    """A class written in Python seldom takes the `args` that it passes on, so its code is not run."""
    if hasattr(kind, "from_exception_data"):  # pydantic's ValidationError has no other constructor.
        error = kind.from_exception_data(message, [])
    elif kind.__module__ == "builtins":
        error = kind(*arguments)
    else:
        error = kind.__new__(kind, *arguments)
        error.args = tuple(arguments)
    return cast(Exception, error)
