"""Handles that are made from a function: their conversions, and what type checkers make of them."""

import asyncio
import re
import subprocess
import sys
from datetime import date
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest

from tasklet_container import InvalidInput, NotFound, ResultUnavailable

SHOP = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import attrs
from pydantic import BaseModel

from tasklet_container import SUPPLIED, Monitor, run_cron, tasklet


class Order(BaseModel):
    total: Decimal
    day: date


@dataclass
class Receipt:
    order: Order
    signature: bytes


@attrs.define
class Parcel:
    day: date


@run_cron("0 0 1 1 *", kwargs={"order": {"total": 1, "day": "2027-01-01"}})
@tasklet(retries=1)
def price(order: Order, copies: int = 1, *, monitor: Monitor = SUPPLIED) -> Receipt:
    return Receipt(order, bytes([255, monitor.attempt]))


@tasklet(name="renamed")
async def ship(parcel: Parcel) -> "dict[int, list[Parcel]]":
    return {7: [parcel]}


@tasklet
def lie() -> Order:
    return "no order"  # type: ignore


@tasklet
def nothing() -> None: ...
"""

CALLER = f"""{SHOP}
from typing import assert_type

from tasklet_container import Job, TaskletHandle, connect


async def use(order: Order, parcel: Parcel, any_job: Job, any_handle: TaskletHandle) -> None:
    container = connect(lazy=True)
    handle = container.tasklet(price).options(priority=1)
    assert_type(handle.call(order, copies=2), Receipt)
    assert_type(await handle.acall(order=order), Receipt)
    assert_type(handle.submit(order).wait().result(), Receipt)
    assert_type(await (await handle.asubmit(order)).await_(), Job[Receipt])
    assert_type(await handle.submit(order), Receipt)
    assert_type(await handle.submit_many([handle.item(order)]).aresults(), list[Receipt])
    assert_type(container.tasklet(ship).call(parcel), dict[int, list[Parcel]])
    assert_type(await (await container.ajob(7)).alog(attempt=1), str)
    container.tasklet("by.name").call(1, anything=any_job.result())
    any_handle.call(1, anything=2)
    async with await container.queue("q").aclaim() as claimed:
        await claimed.acomplete()

    handle.call(parcel)  # wrong
    handle.submit(order, copy=2)  # wrong
    await handle.asubmit()  # wrong
    handle.call(order).total  # wrong
    await container.ajob("7")  # wrong
"""


def test_models_are_converted_both_ways(bare_rig, monkeypatch):
    plugin = bare_rig.write("profiles/default/typed_shop.py", SHOP)
    bare_rig.plugin("namesake", "@tasklet\ndef price(): ...\n@tasklet\ndef until(): ...")
    bare_rig.plugin("unsupplied", "@tasklet\ndef query(db=SUPPLIED): ...")
    monkeypatch.syspath_prepend(plugin.parent)
    container, shop = bare_rig.start(), import_module("typed_shop")

    order, price = shop.Order(total=Decimal("1.10"), day=date(2027, 1, 4)), container.tasklet(shop.price)
    receipt = shop.Receipt(order, b"\xff\1")
    assert price.call(order) == price.options(priority=1).submit(order).result(30) == receipt
    batch = price.submit_many([(order,)])
    assert batch.results(30) == [job.result() for job in batch] == [receipt]
    parcel = shop.Parcel(date(2027, 1, 5))
    assert asyncio.run(container.tasklet(shop.ship).acall(parcel)) == {7: [parcel]}
    assert container.tasklet(shop.nothing).call() is None
    assert price.info().name == "typed_shop.price"

    with pytest.raises(ResultUnavailable, match="does not fit the function's annotation") as misfit:
        container.tasklet(shop.lie).call()
    assert container.job(misfit.value.job.id).result() == "no order"
    with pytest.raises(NotFound, match=r"tests\.support\.rig:until"):  # Not another module's of that name.
        container.tasklet(import_module("tests.support.rig").until).call()
    with pytest.raises(InvalidInput, match="its name or its function"):
        container.tasklet(lambda: None)
    assert "db is marked SUPPLIED" in bare_rig.plugin_status("unsupplied")["error"]["message"]


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]]
)
def test_type_checkers_reject_the_wrong_calls_and_only_those(checker, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it asks PyPI for a newer version.
    (tmp_path / "caller.py").write_text(CALLER)
    # From the repository's root, mypy finds the cache that checking the source has left.
    done = subprocess.run(
        [sys.executable, "-m", *checker, tmp_path / "caller.py"],
        cwd=Path(__file__).parents[2], capture_output=True, text=True,
    )  # fmt: skip
    rejected = {int(line) for line in re.findall(r"\.py:(\d+):.* error:", done.stdout)}
    wrong = {number for number, line in enumerate(CALLER.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, done.stdout + done.stderr
