import pytest

from tests.support.rig import Rig

DEMO = '''
from typing import Annotated, Literal

@tasklet
def add(a: int, b: int = 1):
    """Add two numbers."""
    print("adding")
    return a + b

@tasklet
def echo(*words: str, upper: bool = False):
    return [word.upper() if upper else word for word in words]

@tasklet
def export(path: Path, style: Literal["csv", "json"] = "csv", days: Annotated[int, "Days to keep"] = 30):
    return str(path)

@tasklet
def warns(monitor):
    monitor.warn("the disk is nearly full")

@tasklet(retries=1, backoff=0.01)
def fails(monitor):
    print("try", monitor.attempt)
    raise ValueError("no luck")

@tasklet
def gated(gate: str, monitor):
    monitor.begin("Rows", 10)
    monitor.worked(5)
    print("at the gate")
    while not Path(gate).exists():
        monitor.sleep(0.02)
    print("through")
    return "done"

@tasklet
@hung_after(600, grace=0.05)
def stubborn():
    print("not listening")
    while True:
        time.sleep(0.02)

@tasklet
def rude(monitor):
    """\\x1b]0;title\\x07 [bold]doc"""
    text = "\\x1b]0;title\\x07 [bold]text"
    monitor.begin(text, 2)
    print(text)
    monitor.warn(text)
    return text

@tasklet
def chatty():
    for number in range(20_000):
        print("line", number, "." * 40)

@run_cron("0 6 1 1 *", tz="UTC")
def yearly(days: int = 1): ...

@run_on_trigger("GREET", sync=True)
def greet(name: str):
    print("greeting")
    return f"hello {name}"
'''


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """One running container, for the tests that leave it as they found it."""
    rig = Rig(tmp_path_factory.mktemp("cli") / "home")
    rig.settings("web: {port: 0, trigger_token: only-for-triggers}")
    rig.plugin("demo", DEMO)
    rig.write("profiles/shaky/broken.py", "import os\nraise RuntimeError('bad start')\n")
    rig.start()
    yield rig
    rig.close()


@pytest.fixture
def own_demo(local_rig):
    """A container that the test may stop."""
    local_rig.settings("limits: {stop: 0.05}")
    local_rig.plugin("demo", DEMO)
    local_rig.start()
    return local_rig
