import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import msgspec
import pytest

from tasklet_container import Abort, Event, InvalidInput
from tasklet_container.authoring.run import Run
from tasklet_container.model.arguments import Binder, signature
from tasklet_container.model.secrets import MASK

TYPES = """
class Colour(enum.Enum):
    RED = "red"
class Level(enum.Enum):
    LOW = 1
@dataclass
class Login:
    user: str
    password: int = 0
    since: date | None = None
@dataclass
class Tree:
    children: "list[Tree]" = field(default_factory=list)
class Box(msgspec.Struct, rename="camel"):
    item_count: int
class Row(TypedDict):
    id: int
    note: NotRequired[str]
"""
ID = "12345678-1234-5678-1234-567812345678"
CONVERSIONS = [
    ("int", "7", 7),
    ("int", 7.0, 7),
    ("float", 2, 2.0),
    ("str", "007", "007"),
    ("bool", "No", False),
    ("Decimal", "1.10", Decimal("1.10")),
    ("date", "2027-01-04", date(2027, 1, 4)),
    ("date", date(2027, 1, 4), date(2027, 1, 4)),
    ("datetime", "2027-01-04 09:00", datetime(2027, 1, 4, 9)),
    ("timedelta", "1h30m", timedelta(minutes=90)),
    ("timedelta", "PT90S", timedelta(seconds=90)),
    ("Path", "a/b", Path("a/b")),
    ("str | Path", "a", "a"),
    ("int | date", "2027-01-04", date(2027, 1, 4)),
    ("int | None", "", None),
    ("str | None", "none", "none"),
    ("Literal['none', 2] | None", "none", "none"),
    ("Literal['csv', 2]", "2", 2),
    ("list[int]", "1, 2", [1, 2]),
    ("list[str]", '["a,b"]', ["a,b"]),
    ("Sequence[str]", "", []),
    ("set[int]", [1, "1"], {1}),
    ("tuple[int, date]", "1,2027-01-04", (1, date(2027, 1, 4))),
    ("dict[int, Path]", '{"1": "a"}', {1: Path("a")}),
    ("UUID", ID, UUID(ID)),
    ("Row", '{"id": "1"}', {"id": 1}),
    ("Colour", "RED", "<Colour.RED: 'red'>"),
    ("Level", "low", "<Level.LOW: 1>"),
    ("Level", 1, "<Level.LOW: 1>"),
    ("Box", {"itemCount": "2"}, "Box(item_count=2)"),
    ("list[Login]", '[{"user": "u"}]', "[Login(user='u', password=0, since=None)]"),
    ("Tree", {"children": [{}]}, "Tree(children=[Tree(children=[])])"),
]


def load_one(shop, parameters, body="value"):
    shop.load(f"{TYPES}\n@tasklet\ndef f({parameters}): return {body}")
    return Binder(shop.describe("f"))


@pytest.mark.parametrize(("annotation", "given", "expected"), CONVERSIONS)
def test_an_argument_arrives_as_its_annotation(shop, annotation, given, expected):
    load_one(shop, f"value: {annotation}")
    assert repr(shop.call("f", given)) in (repr(expected), expected)


@pytest.mark.parametrize(
    ("annotation", "given", "message"),
    [
        ("int", "seven", "value must be a whole number, got 'seven'"),
        ("int", True, "value must be a whole number, got True"),
        ("int", 1.5, "value must be a whole number, got 1.5"),
        ("int", None, "value must be a whole number, got nothing"),
        ("int", "\x1b[2J", r"value must be a whole number, got '\x1b[2J'"),
        ("float", "nan", "value must be a number, got 'nan'"),
        ("str", 7, "value must be text, got 7"),
        ("Literal[1, 'a']", True, "value must be one of 1, 'a', got True"),
        ("list[int]", "1,x", "value[1] must be a whole number, got 'x'"),
        ("Login", {}, "value.user is missing"),
        ("Login", {"usr": "u"}, "value has no key 'usr'; did you mean 'user'?"),
        ("Login", {"user": "u", "password": "hunter2"}, "value.password must be a whole number"),
        ("Login", '{"password": "hunter2"', "value must be a JSON object, got text that may hold a secret"),
        ("int", "db://u:hunter2@h", f"value must be a whole number, got 'db://u:{MASK}@h'"),
    ],
)
def test_an_ill_typed_argument_is_refused_at_submit(shop, annotation, given, message):
    with pytest.raises(InvalidInput) as refused:
        load_one(shop, f"value: {annotation}").bind([given], {})
    assert str(refused.value) == f"demo.f: {message}"


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([], {}, "table is missing"),
        (["t"], {"dys": 1}, "no parameter 'dys'; did you mean 'days'"),
        (["t"], {"monitor": 1}, "no parameter 'monitor'; it takes table, days"),
        (["t"], {"table": "u"}, "table is given twice"),
        (["t", 1, 2], {}, "got 3, and it takes at most 2"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(shop, args, kwargs, message):
    with pytest.raises(InvalidInput, match=message):
        load_one(shop, "table: str, monitor, days: int = 30").bind(args, kwargs)


def test_every_kind_of_parameter_gets_its_value(shop):
    parameters = "a: int, /, monitor, b=2, *rest: Path, c: bool = False, **more: int"
    binder = load_one(shop, parameters, "a, monitor.attempt, b, rest, c, more")
    assert binder.bind(["1", 5, "x"], {"z": "9"}, "/cwd") == {
        "a": 1,
        "b": 5,
        "rest": ["/cwd/x"],
        "more": {"z": 9},
    }
    assert shop.call("f", a=1, rest="x,y", more=3) == (1, 1, 2, (Path("x"), Path("y")), False, {"more": 3})
    assert shop.call("f", 1, c="yes") == (1, 1, 2, (), True, {})


def test_text_takes_the_type_of_an_unannotated_default(shop):
    load_one(shop, "days=30, dry=True, other=None", "days, dry, other")
    assert shop.call("f", "7", "no", "7") == (7, False, "7")
    assert shop.call("f", 1.5) == shop.call("f", "1.5") == (1.5, True, None)


def test_words_are_split_into_arguments_and_names(shop):
    binder = load_one(shop, "url: str, dry_run: str = ''")
    assert binder.split_words(["https://x?a=b", "dry-run=a=b"]) == (["https://x?a=b"], {"dry_run": "a=b"})
    with pytest.raises(InvalidInput, match="did you mean 'url'"):
        binder.split_words(["ulr=x"])
    with pytest.raises(InvalidInput, match="url is given twice"):
        binder.split_words(["url=x", "url=y"])


def test_a_description_shows_help_and_defaults_but_no_secret(shop):
    load_one(
        shop,
        "days: Annotated[int, 'Days to keep'], *files: Path, kind: Literal['a', 'b'] = 'a', token='hunter2', "
        "every: timedelta = timedelta(minutes=5), until: Annotated[date, 'Last'] | None = None, "
        "clock: Callable = print",
    )
    assert [p.help for p in shop.describe("f").parameters if p.help] == ["Days to keep", "Last"]
    assert signature(shop.describe("f")) == (
        f'(days: int, *files: path, kind: a|b = "a", token = "{MASK}", every = "5m", until: date|none = null)'
    )


def test_secret_arguments_are_handed_to_the_run(shop):
    load_one(shop, "value, api_key: str = 'default-key'")
    run = Run()
    shop.call("f", {"user": "someone", "password": "hunter2"}, api_key="given-key", run=run)
    assert set(run.secrets) == {"hunter2", "given-key", "default-key"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (b"{}", "value is missing"),
        (b'{"value": 1, "gone": 2}', "no parameter 'gone'"),
        (b'{"value": "x"}', "value must be a whole number, got 'x'"),
        (b'{"value": -1}', "value is not valid: Expected `int` >= 0"),
        (b'{"value": ', "truncated"),
    ],
)
def test_stored_arguments_that_no_longer_fit_abort_the_job(shop, arguments, message):
    load_one(shop, "value: Annotated[int, msgspec.Meta(ge=0)]")
    with pytest.raises(Abort, match=message):
        shop.tasklets["f"].call(arguments, Run())


def test_first_arguments_arrive_as_their_decorator_implies(shop):
    shop.load("""
        @run_on_event("invoice.paid")
        def paid(monitor, event): return event
        @run_on_file("inbox/*")
        def arrived(path): return path
        @run_on_queue("days")
        def queued(monitor, day: date): return day
    """)
    assert shop.call("paid", {"name": "invoice.paid", "data": [1]}) == Event("invoice.paid", [1])
    assert shop.call("arrived", "/in/a") == Path("/in/a")
    assert shop.tasklets["queued"].call_with_first(b'"2027-01-04"', Run()) == date(2027, 1, 4)


AWKWARD = [
    None, True, 0, -1, 10**400, 10**5000, 1.5, 1e308, float("inf"), float("nan"), "", " ", "7", "9" * 5000,
    "1e999999999999999999999", "sNaN", "yes", "null", "\0", "\ud800", "[\ud800", "~", "~\ud800", "²", "[",
    "[" * 5000, '{"a":' * 5000, "a,b", "=", "2027-02-30", "0001-01-01T00:00+23:59", "P9999999999D", "red",
    b"\xff", (1, 2), {1: 2}, {None: 1}, object(), Decimal("NaN"), *(given for _, given, _ in CONVERSIONS),
]  # fmt: skip


def awkward_value(rng, depth=2):
    roll = rng.random()
    if depth and roll < 0.15:
        return [awkward_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if depth and roll < 0.3:
        keys = rng.sample(["user", "since", "id", "children", "itemCount", "1", "\x1b"], rng.randrange(3))
        return {key: awkward_value(rng, depth - 1) for key in keys}
    return rng.choice(AWKWARD)


def test_any_arguments_give_a_result_or_a_clear_error(shop):
    annotations = sorted({annotation for annotation, _, _ in CONVERSIONS})
    forms = ("value: {}", "*value: {}", "**value: {}")
    shop.load(
        TYPES
        + "".join(
            f"@tasklet\ndef f{i}({form.format(annotation)}): ...\n"
            for i, (annotation, form) in enumerate((a, f) for a in annotations for f in forms)
        )
    )
    rng = random.Random(1)
    accepted = refused = 0
    for name, runnable in shop.tasklets.items():
        binder = Binder(shop.describe(name))
        for _ in range(150):
            values = [awkward_value(rng) for _ in range(rng.choice([1, 1, 1, 2]))]
            args, kwargs = (
                (values, {}) if rng.random() < 0.5 else ([], {rng.choice(["value", "\x1b"]): values[0]})
            )
            try:
                if rng.random() < 0.2:
                    words = [rng.choice(["", "value=", "x="]) + v for v in values if isinstance(v, str)]
                    args, kwargs = binder.split_words(words)
                bound = binder.bind(args, kwargs, rng.choice([None, "/cwd"]))
            except InvalidInput as error:
                assert str(error).isprintable() and len(str(error)) < 400
                refused += 1
                continue
            try:
                stored = msgspec.json.encode(bound)
            except (ValueError, TypeError):
                continue  # Such a value cannot have come through the control socket.
            try:
                runnable.call(stored, Run())
                accepted += 1
            except Abort:
                refused += 1
    assert min(accepted, refused) > 1000
