"""Whatever arrives on the socket gets a result or a clear error."""

import inspect
import json
import os
import random

import msgspec
from msgspec import inspect as shapes

from tasklet_container.container.commands.table import every_command
from tests.support.wire import Wire, line

SEED, ROUNDS = int(os.environ.get("FUZZ_SEED", 1)), int(os.environ.get("FUZZ_ROUNDS", 20))
#: An error may quote the start of a bad value, but not all of a huge one.
LONGEST_ERROR = 2000

WORK = """
    @tasklet
    @run_on_trigger("GO")
    def echo(value=None):
        return value
"""
TEXTS = [
    "", " ", "\0", "a\0b", "\x1b[2J", "é" * 200, "x" * 100_000, "%", "_", "\\", "'", "*", "[", "..", "a/b",
    "a.b", "\n", "nan", "1e999", "-1", "9" * 5000, "1s", "1h", "0s", "999999999d", "* * * * *", "0 0 30 2 *",
    "9999-12-31 23:59", "default", "work", "echo", "work.echo", "mail", "one", "GO", "on_demand", "queued",
    "job.failed", "value=1",
]  # fmt: skip
NUMBERS = [
    0, 1, 2, 3, -1, 2**31 - 1, 2**31, -(2**31), 2**53, 2**62, 2**63, 2**64, 10**30, 0.5, 1e-300, 1e308,
    -1e308,
]  # fmt: skip
#: Values that get a request past its look-ups, to where the other parameters are used.
LIKELY = {
    "profile": ["default"],
    "tasklet": ["echo"],
    "plugin": ["work"],
    "queue": ["mail"],
    "name": ["mail"],
    "actor": ["one"],
    "pool": ["on_demand"],
    "role": ["viewer"],
    "id": [1, 2, 3, "one", "GO", "0" * 16],
    "schedule": [{"when": "1h"}],
    "step": [[1, "sleep", "sleep", 1, "", "waiting", 0]],
    "items": [[], [{}], [{"value": 1}]],
}


def anything(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 3)
    if kind < 3:
        return rng.choice([TEXTS, NUMBERS, [None, True, False]][kind])
    if kind == 3:
        return json.loads("[" * 150 + "]" * 150)
    items = [anything(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 4 else {rng.choice(["value", *TEXTS]): item for item in items}


def shaped(rng, shape):
    """Mostly a value of the right type, since the wrong one never reaches the handler."""
    match shape if rng.random() < 0.95 else None:
        case shapes.UnionType(types=types):
            return shaped(rng, rng.choice(types))
        case shapes.StrType():
            return rng.choice(TEXTS)
        case shapes.IntType() | shapes.FloatType():
            return rng.choice(NUMBERS)
        case shapes.BoolType():
            return rng.random() < 0.5
        case shapes.LiteralType(values=values):
            return rng.choice(values)
        case shapes.CollectionType(item_type=item):
            return [shaped(rng, item) for _ in range(rng.randrange(3))]
        case shapes.StructType(fields=fields):
            return {f.encode_name: shaped(rng, f.type) for f in fields if f.required or rng.random() < 0.25}
    return anything(rng)


def parameters(rng, handler):
    _, *declared = inspect.signature(handler, eval_str=True).parameters.values()
    given = {}
    for each in declared:
        if each.name == "timeout":  # To wait for long, when asked to, is no stall.
            given["timeout"] = rng.choice([0] * 9 + [0.001, -1])
        elif each.default is each.empty or rng.random() < 0.35:
            likely = [value for value in LIKELY.get(each.name, ()) if fits(value, each.annotation)]
            usual = likely and rng.random() < 0.75
            given[each.name] = rng.choice(likely) if usual else shaped(rng, shapes.type_info(each.annotation))
    if rng.random() < 0.15:
        given |= rng.choice(
            [{"sender": rng.choice(TEXTS)}, {"asked_by": rng.choice(TEXTS)}, {"caller": rng.choice(NUMBERS)}]
        )
    return given


def fits(value, annotation):
    try:
        msgspec.json.decode(json.dumps(value), type=annotation)
    except msgspec.ValidationError:
        return False
    return True


def start(rig):
    rig.plugin("work", WORK)
    rig.start().tasklet("echo").submit_many([(1,)]).wait(30)
    return rig


def each_method(client):
    """Before each, what an earlier one may have removed is put back."""
    for method in sorted(every_command().keys() - {"stop"}):
        client.request("load")
        client.queue("mail", create=True).add(1)
        client.actor("one", plugin="work", create=True)
        yield method


def test_every_method_answers_any_parameters_with_a_result_or_a_clear_error(rig):
    faults, results = {}, 0
    with Wire(start(rig)) as wire:
        for method in each_method(rig.client):
            rng = random.Random(f"{SEED} {method}")
            for _ in range(1 if method in ("reload", "unload") else ROUNDS):
                message = line(method, **parameters(rng, every_command()[method].handler))
                try:
                    reply = wire.ask(message)
                except TimeoutError:
                    raise AssertionError(f"No answer to {message[:1000]}") from None
                results += "result" in reply
                text = reply.get("error", {}).get("message", "a result")
                if not 0 < len(text) < LONGEST_ERROR or "Internal error" in text or "cannot be used" in text:
                    faults.setdefault((method, text[:45]), f"{text[:150]} <- {abridged(message)}")
    assert not faults, "\n".join(faults.values())
    assert results > len(every_command()) * ROUNDS / 5
    assert rig.client.request("ping")["healthy"]


def test_no_error_repeats_an_overlong_text(bare_rig):
    huge, repeated = "x" * 100_000, []
    with Wire(start(bare_rig)) as wire:
        for method in each_method(bare_rig.client):
            _, *declared = inspect.signature(
                every_command()[method].handler, eval_str=True
            ).parameters.values()
            sound = {
                each.name: next(
                    v for v in [*LIKELY.get(each.name, ()), 1, "a", [], {}] if fits(v, each.annotation)
                )
                for each in declared
                if each.default is each.empty or each.name == "id"
            } | {each.name: 0 for each in declared if each.name == "timeout"}
            for name in (each.name for each in declared if fits(huge, each.annotation)):
                error = wire.ask(line(method, **sound | {name: huge})).get("error", {})
                repeated += [(method, name)] * (len(error.get("message", "")) >= LONGEST_ERROR)
    assert repeated == []


def abridged(message):
    return b" ".join(word[:40] for word in message.split()[5:])[:400].decode()


def test_mangled_bytes_get_an_answer_and_leave_the_connection_usable(local_rig):
    local_rig.plugin("work", WORK)
    local_rig.start()
    rng = random.Random(SEED)
    sound = line(
        "submit", tasklet="echo", kwargs={"value": ["a", 1.5, {"b": None}]}, options={"priority": 5}
    )[:-1]
    scraps = [
        b"\xff",
        b"\0",
        b"\\ud800",
        b"[" * 100_000,
        b"1e999",
        b"9" * 5000,
        b"null",
        b'"',
        b"{",
        b"}",
        b",",
        b"",
    ]
    with Wire(local_rig) as wire:
        for _ in range(ROUNDS * 40):
            at = rng.randrange(len(sound))
            mangled = sound[:at] + rng.choice(scraps) + sound[at + rng.choice([0, 1, 5, 500]) :]
            # A mangled id makes it a notification, so the answer to wait for is that of the next request.
            wire.sendall(mangled + b'\n{"id": "next", "method": "ping"}\n')
            while (reply := wire.reply())["id"] != "next":
                assert "Internal error" not in reply.get("error", {}).get("message", ""), mangled[:500]
