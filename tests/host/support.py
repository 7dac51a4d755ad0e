"""Steering plugins from a test through files in the home, and waiting for what they do."""

import textwrap

from tests.support.rig import until

#: `mark` leaves a line for `marks`, and `hold` waits until the test calls `release`.
TOOLS = """
def mark(text):
    with open("marks", "a") as file:
        file.write(f"{text}\\n")

def hold(gate="gate"):
    while not Path(gate).exists():
        time.sleep(0.01)

@tasklet
def pid():
    return os.getpid()
"""


def plugin(rig, code="", name="demo", profile="default"):
    return rig.plugin(name, TOOLS + textwrap.dedent(code), profile)


def marks(rig):
    return rig.read("marks").splitlines()


def marked(rig, text, times=1):
    until(lambda: marks(rig).count(text) >= times)


def release(rig, gate="gate"):
    (rig.home / gate).touch()


def submit(rig, name, *args, profile="default", **kwargs):
    return rig.client.tasklet(name, profile).submit(*args, **kwargs)


def call(rig, name, *args, **kwargs):
    return submit(rig, name, *args, **kwargs).result(30)


def outcomes(job):
    """Of each attempt, once the job has finished."""
    return [run.outcome for run in job.wait(60).runs()]


def waits_for(job, words):
    until(lambda: words in (job.refresh().waiting_for or ""))


def load_error(rig, name="demo", profile="default"):
    return until(lambda: rig.plugin_status(name, profile).get("error"))


def is_serving(rig, name="demo", profile="default"):
    status = rig.plugin_status(name, profile)
    return status.get("state") == "serving" and not status["error"]
