import enum
import ipaddress
import json
import os
import threading
from collections import Counter, deque
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType

import msgspec
import numpy
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tasklet_container import InvalidInput, Secret
from tasklet_container.model.checks import make_check
from tasklet_container.model.encoding import decode, decode_exactly, encode
from tasklet_container.model.tasklets import Shape


class Markup(str):
    def __str__(self):
        return self


class Colour(enum.Enum):
    RED = "r"


class Moment(datetime):
    pass


@dataclass
class Box:
    content: object


class Crate(msgspec.Struct, rename="upper"):
    content: object


class Server(pydantic.BaseModel):
    address: ipaddress.IPv4Address
    password: pydantic.SecretStr
    banner: bytes
    since: date


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Markup("<b>"), "<b>"),
        ({Markup("k"): numpy.int64(3), numpy.int64(1): numpy.bool_(True)}, {"k": 3, "1": True}),
        (numpy.arange(4).reshape(2, 2) / 2, [[0, 0.5], [1, 1.5]]),
        (numpy.datetime64("2027-01-04T09:00:00.000000001"), "2027-01-04T09:00:00.000000001"),
        ([Box(b"\xff"), Crate(bytearray(b"a")), Colour.RED], [{"content": b"\xff"}, {"CONTENT": b"a"}, "r"]),
        ((deque([1]), Counter("aa"), MappingProxyType({}), {Path("a")}), [[1], {"a": 2}, {}, ["a"]]),
        ([Moment(2027, 1, 4), Decimal("1.10"), 2**200], ["2027-01-04T00:00:00", "1.10", 2**200]),
        (numpy.timedelta64(5 * 10**9, "ns"), "PT5S"),
        ({"$bytes": "YQ=="}, {"$bytes": "YQ=="}),
        (
            Server(address="10.0.0.1", password="hunter2", banner=b"hi", since="2027-01-04"),
            {"address": "10.0.0.1", "password": "hunter2", "banner": b"hi", "since": "2027-01-04"},
        ),
    ],
)
def test_a_value_comes_back_as_its_data(value, expected):
    assert decode(encode(value, "it")) == expected


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"stats": [{"mean": float("nan")}]}, "stats[0].mean is nan"),
        (numpy.array([1, numpy.inf]), "[1] is inf"),
        ({"box": Box(threading.Lock())}, "box.content is of type lock"),
        ((n for n in range(3)), "it is of type generator"),
        ({"a": {1: "x", "1": "y"}}, "a has two keys that are the same"),
        (numpy.timedelta64(5, "ns"), "finer than a microsecond"),
        ({b"key": 1}, "has a key of type bytes"),
        ({(1, 2): 1}, "has a key of type tuple"),
    ],
)
def test_what_json_cannot_hold_is_refused_with_its_place(value, cause):
    with pytest.raises(InvalidInput) as refusal:
        encode(value, "it")
    assert cause in str(refusal.value)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text()
        | st.binary(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_a_value_survives_its_way_through_the_container(value):
    sent = encode(value, "it")
    assert encode(decode_exactly(sent), "it") == sent
    assert repr(decode(sent)) == repr(value)


def test_numbers_keep_their_digits_among_few_or_many():
    for others in ([], [n / 7 for n in range(2000)]):
        text = json.dumps(others, separators=(",", ":")).encode()
        text = b"[%b,12345678901234567890.12,1.10]" % text
        assert encode(decode_exactly(text), "it") == text


def test_a_secret_stays_one():
    assert type(decode(encode({"pin": Secret("1234")}, "it"))["pin"]) is Secret


def test_a_path_that_is_not_utf_8_keeps_its_bytes():
    name = os.fsdecode(b"caf\xe9.txt")
    assert decode(encode([Path(name), Path("café.txt")], "it")) == [name, "café.txt"]
    checked = make_check(Shape("path"))(Path(name), "/in")
    assert decode(encode(checked, "it")) == f"/in/{name}"
