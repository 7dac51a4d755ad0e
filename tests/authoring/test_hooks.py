import asyncio

import pytest

EXTENSION = """
seen = []

@hookimpl(wrapper=True)
def tasklet_run(tasklet, arguments):
    seen.append(f"before {tasklet.name}")
    arguments["n"] += 1
    try:
        return 10 * (yield)
    except BaseException as error:
        seen.append(type(error).__name__)
        raise
    finally:
        seen.append("after")

def connection(monitor):
    seen.append(f"open {monitor.attempt}")
    try:
        yield seen
    finally:
        seen.append("close")

@hookimpl
def tasklet_supply(name):
    return connection if name == "db" else None

@tasklet
def not_inherited(): ...

class NeverMade:
    def __init__(self): raise RuntimeError
    @tasklet
    def method(self): ...
"""
PLUGIN = """
@tasklet
def plain(db, n: int):
    db.append("body")
    return 6 // n

@tasklet
async def waiting(db, n: int):
    await asyncio.sleep(0 if n < 100 else 60)
    db.append("body")
    return 6 // n
"""


def finish(shop, name, *args):
    result = shop.call(name, *args)
    return asyncio.run(result) if shop.tasklets[name].is_async else result


@pytest.fixture
def seen(shop):
    extension = shop.module("extension", EXTENSION)
    assert list(shop.load(PLUGIN, extensions={"extension": extension})) == ["plain", "waiting"]
    return extension.seen


@pytest.mark.parametrize("name", ["plain", "waiting"])
def test_a_wrapper_and_a_supplier_span_the_run(shop, seen, name):
    assert [p.name for p in shop.describe(name).parameters] == ["n"]
    assert finish(shop, name, 2) == 20
    assert seen == [f"before demo.{name}", "open 1", "body", "close", "after"]


@pytest.mark.parametrize("name", ["plain", "waiting"])
def test_a_failure_cleans_up_and_reaches_the_wrapper(shop, seen, name):
    with pytest.raises(ZeroDivisionError):
        finish(shop, name, -1)
    assert seen[-3:] == ["close", "ZeroDivisionError", "after"]


def test_a_cancelled_task_cleans_up_and_reaches_the_wrapper(shop, seen):
    async def cancel_midway():
        task = asyncio.create_task(shop.call("waiting", 100))
        await asyncio.sleep(0)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel_midway())
    assert seen[1:] == ["open 1", "close", "CancelledError", "after"]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_hook_can_replace_a_run_or_rescue_it(shop, kind):
    shop.load(f"""
        @hookimpl
        def tasklet_run(arguments):
            return "cached" if arguments["n"] == 1 else None
        @hookimpl(wrapper=True, specname="tasklet_run")
        def rescue():
            try:
                return (yield)
            except ZeroDivisionError:
                return "rescued"
        @tasklet
        {kind} f(n: int): return 6 // n
    """)
    assert [finish(shop, "f", n) for n in (0, 1, 2)] == ["rescued", "cached", 3]


def test_async_suppliers_are_found_by_annotation(shop):
    shop.load("""
        class Session(list): ...
        @contextlib.asynccontextmanager
        async def session():
            made = Session(["open"])
            yield made
            made.append("closed")
        async def answer(): return 42
        @hookimpl
        def tasklet_supply(annotation): return {Session: session, int: answer}.get(annotation)
        @tasklet
        async def f(s: Session, n: int, m: Monitor): return s, n, m.attempt
    """)
    assert finish(shop, "f") == (["open", "closed"], 42, 1)


def test_a_plugins_hook_overrides_an_extensions_and_the_built_in(shop):
    supply = "@hookimpl\ndef tasklet_supply(name):\n    return (lambda: __name__) if name in {} else None\n"
    extension = shop.module("extension", supply.format(("a", "b")))
    source = supply.format(("a", "settings")) + "@tasklet\ndef f(a, b, settings): return a, b, settings"
    shop.load(source, extensions={"extension": extension})
    assert shop.call("f") == ("demo", "extension", "demo")


def test_a_hook_that_a_plugin_imports_from_its_extension_runs_once(shop):
    extension = shop.module("extension", EXTENSION)
    shop.load("from extension import *\n" + PLUGIN, extensions={"extension": extension})
    assert shop.call("plain", 2) == 20


def test_a_hook_can_collect_and_make_tasklets(shop):
    shop.load(
        """
        def task_plain(): return "plain"
        def helper(): ...
        def export(table: str, days: int = 1): return table, days
        @hookimpl
        def tasklet_collect(members, settings):
            yield from (each for each in members if each.__name__.startswith("task_"))
            for table in settings["tables"]:
                yield tasklet(functools.partial(export, table), name=f"export_{table}")
        """,
        {"tables": ["a", "b"]},
    )
    assert list(shop.tasklets) == ["task_plain", "export_a", "export_b"]
    assert shop.call("export_b", "7") == ("b", 7)
