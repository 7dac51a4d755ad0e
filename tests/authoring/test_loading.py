import importlib
from datetime import timedelta
from pathlib import Path

import pytest

from tasklet_container.model.errors import LoadError

WRAPS = """
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper
"""


def test_methods_share_one_instance_that_gets_the_settings(shop):
    shop.load(
        """
        class Base:
            @tasklet
            def add(self, n: int): self.count += n
        class Counter(Base):
            @dataclass
            class Settings:
                start: int
            def __init__(self, settings: "Settings"): self.count = settings.start
            @property
            def trap(self): raise RuntimeError
            @tasklet
            def read(self):
                "The count."
                return self.count
            @tasklet
            @staticmethod
            def static(n: int): return n
            @classmethod
            @tasklet(name="kind")
            def by_class(cls): return cls.__name__
        """,
        {"start": "10"},
    )
    shop.call("add", "5")
    assert (shop.call("read"), shop.call("static", "1"), shop.call("kind")) == (15, 1, "Counter")
    assert shop.describe("read").doc == "The count."


def test_the_modules_own_instance_is_used(shop):
    shop.load("""
        class Greeter:
            def __init__(self, word): self.word = word
            @tasklet
            def greet(self): return self.word
        greeter = Greeter("hello")
        alias = greeter.greet
    """)
    assert shop.call("greet") == "hello"


def test_an_entry_point_may_name_a_class_an_instance_or_a_function(shop):
    module = shop.module("demo", "class A:\n    @tasklet\n    def one(self): return 1\ndef two(): return 2")
    for target, name, result in [(module.A, "one", 1), (module.A(), "one", 1), (module.two, "two", 2)]:
        assert list(shop.load_target(target)) == [name]
        assert shop.call(name) == result


def test_wrapping_decorators_go_above_or_below(shop):
    shop.load(
        WRAPS + "@hung_after(1)\n@logged\n@tasklet(retries=1)\n@logged\nasync def f(n: int): return n\n"
        "@functools.cache\n@tasklet\ndef g(n: int): return n"
    )
    assert (shop.describe("f").retries, shop.describe("f").hung_after.after) == (1, 1)
    assert (shop.call("f", "3"), shop.call("g", "4")) == (3, 4)


def test_a_packages_submodules_count_and_other_plugins_do_not(shop):
    shop.write("other.py", "@tasklet\ndef foreign(): ...\ndef plain(): ...")
    shop.write("pkg/a.py", "@tasklet\ndef exposed(): ...")
    shop.write("pkg/b.py", "@tasklet\ndef imported(): ...")
    shop.write("pkg/c.py", "@tasklet\ndef never_imported(): ...")
    shop.write(
        "pkg/__init__.py", "from .a import exposed\nfrom . import b\nfrom other import *\ntasklet(plain)"
    )
    assert set(shop.load_target(importlib.import_module("pkg"))) == {"exposed", "imported", "plain"}


def test_objects_that_answer_any_attribute_are_left_alone(shop):
    source = """
        class Proxy:
            def __getattr__(self, name): raise RuntimeError("outside a request")
        request = Proxy()
        @tasklet
        def f(monitor: "OnlyForTypeCheckers") -> "AlsoUnknown": return monitor.attempt
    """
    assert list(shop.load(source)) == ["f"]
    assert shop.call("f") == 1


def test_settings_are_converted_to_each_annotation(shop):
    written = {"at": "17:30", "version": "1.10", "every": "90s", "on": "NO", "out": "x", "ports": ["080"]}
    shop.load(
        """
        @dataclass
        class Settings:
            at: str
            version: str
            every: timedelta
            on: bool
            out: Path
            ports: list[int]
            note: str | None = None
        @tasklet
        def typed(settings: Settings): return list(vars(settings).values())
        @tasklet
        def plain(settings): return settings
        """,
        written,
    )
    assert shop.call("typed") == ["17:30", "1.10", timedelta(seconds=90), False, Path.cwd() / "x", [80], None]
    assert shop.call("plain") == written


RECORD = "@dataclass\nclass S:\n    limit: int = 1\n    token: int = 1\n"
TAKES_SETTINGS = RECORD + "@tasklet  # here\ndef f(settings: S): ..."


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (TAKES_SETTINGS, {"limit": "many"}, "settings.limit must be a whole number, got 'many'$"),
        (TAKES_SETTINGS, {"token": "hunter2"}, "settings.token must be a whole number$"),
        (TAKES_SETTINGS, {"limt": "1"}, "settings has no key 'limt'; did you mean 'limit'"),
        (
            RECORD + "@dataclass\nclass A:\n settings: S\n @tasklet  # here\n def f(self): ...",
            {"x": "1"},
            "no key",
        ),
        ("@tasklet\ndef f(): ...\n@tasklet(name='f')  # here\ndef g(): ...", {}, "demo.f is already used at"),
        ("@run_on_trigger('A')\ndef f(): ...\n@run_on_trigger('A')  # here\ndef g(): ...", {}, "id 'A'"),
        ("@tasklet  # here\ndef f(x: 'Gone'): ...", {}, "annotation of x cannot be resolved .*Gone"),
        ("@tasklet  # here\ndef f(settings: 'Gone'): ...", {}, "annotation of settings cannot be resolved"),
        ("class Db: ...\n@tasklet  # here\ndef f(db: Db): ...", {}, "db: Db cannot be made from JSON"),
        ("@run_on_start  # here\ndef f(x): ...", {}, "@run_on_start has nothing to pass to x"),
        ("@run_on_stop  # here\ndef f(x): ...", {}, "@run_on_stop has nothing to pass to x"),
        ("@service  # here\ndef f(x): ...", {}, "@service has nothing to pass to x"),
        ("@run_every(1)  # here\ndef f(x): ...", {}, "kwargs= .* x is missing"),
        ("@run_on_queue('q')  # here\ndef f(monitor): ...", {}, "needs a named parameter for the payload"),
        ("@run_on_queue('q')  # here\ndef f(a, b): ...", {}, "nothing to pass to b"),
        ("@run_on_event('e')  # here\ndef f(e: int): ...", {}, "annotation cannot take it"),
        ("@run_on_event('e')  # here\n@run_on_file('*')\ndef f(x): ...", {}, "needs an annotation"),
        ("@run_on_event('job.faild')  # here\ndef f(e): ...", {}, "did you mean 'job.failed'"),
        ("@service  # here\n@run_every(1)\ndef f(): ...", {}, "cannot go with a schedule"),
        ("@service  # here\n@hung_after(1)\ndef f(): ...", {}, "needs without_progress=True"),
        ("@service  # here\n@tasklet(retries=1)\ndef f(): ...", {}, "takes no retries"),
        ("@tasklet  # here\ndef f(): yield", {}, "a generator cannot be a tasklet"),
        ("@tasklet  # here\nasync def f(): yield", {}, "a generator cannot be a tasklet"),
        ("import schedule\ndef f(): ...  # here\nschedule.every().hour.do(f)", {}, "nobody runs"),
        ("def d(g): return lambda: g()\n@d  # here\n@tasklet\ndef f(): ...", {}, "must use functools.wraps"),
        ("class A:\n def __init__(self, url): ...  # here\n @tasklet\n def f(self): ...", {}, "needs 'url'"),
        ("class A:\n def __init__(self):\n  1 / 0  # here\n @tasklet\n def f(self): ...", {}, "ZeroDivision"),
        ("@hookimpl  # here\ndef tasklet_rnu(): ...", {}, "unknown hook .* did you mean 'tasklet_run'"),
        ("@hookimpl  # here\ndef tasklet_run(job): ...", {}, "the hook tasklet_run: .*'job'"),
        ("@hookimpl  # here\ndef tasklet_run(): yield", {}, r"needs @hookimpl\(wrapper=True\)"),
        ("@hookimpl  # here\nasync def tasklet_run(): ...", {}, "must be a plain `def`"),
        ("@hookimpl\ndef tasklet_supply(): return 1\n@tasklet  # here\ndef f(x): ...", {}, "not the value"),
        (
            "async def s(): ...\n@hookimpl\ndef tasklet_supply(): return s\n@tasklet  # here\ndef f(x): ...",
            {},
            "must be `async def`",
        ),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_with_its_line(shop, source, settings, cause):
    with pytest.raises(LoadError, match=cause) as refused:
        shop.load(source, settings)
    assert Path(refused.value.file).read_text().splitlines()[refused.value.line - 1].endswith("# here")
