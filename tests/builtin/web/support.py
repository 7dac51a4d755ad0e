"""A container with the web plugin, and a plain HTTP client for it."""

import http.client
import json
import re
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urljoin

from tests.support.rig import until

TRIGGER_TOKEN = "only-for-triggers"
HOSTILE = "<img src=x onerror=alert(1)>\"'&"
PLUGIN = """
from datetime import date, datetime
from enum import IntEnum
from typing import Annotated, Literal

@tasklet
@run_on_trigger("EXPORT", sync=True)
def export(
    table: Annotated[str, "The table to write"], days: int = 30, kind: Literal["csv", "json"] = "csv",
    since: date | None = None, packed: bool = False, tags: list[str] = [], api_key: str = "default-key-1",
):
    "Write a table."
    print("exporting", table)
    return {"table": table, "days": days, "kind": kind, "since": since, "packed": packed, "tags": tags}

@tasklet
def anything(limit: int | None, *names: str, **more: int):
    return [limit, names, more]

Level = IntEnum("Level", "LOW HIGH")

@tasklet
def typed(
    count: int | None = 5, size: int = 1, title: str = "untitled", body: str = "", level: Level = Level.LOW,
    at: datetime | None = None, password: str = "default-password", pin: Secret = "",
):
    return [count, size, title, body, level.name, at, password[::-1]]

@tasklet(retries=1, backoff="1ms")
@run_on_trigger("FAIL")
def fail(text: str = "boom", *, monitor: Monitor):
    print("attempt", monitor.attempt, text)
    monitor.begin(text, 2)
    monitor.warn(text)
    raise ValueError(text)

@run_on_trigger("WARN")
def warn(monitor: Monitor):
    print("bell\\a and \\uffff")
    monitor.warn("nearly full")

@run_on_trigger("STEPS")
def steps(name: str, count: int = 1, *, monitor: Monitor):
    for step in monitor.track(range(count), "Steps"):
        print("before step", step)
        while not Path(f"{name}-{step}").exists():
            monitor.sleep(0.02)

@tasklet
def login(password: str):
    print("using", password)
    return {"token": "issued-token-1", "echo": password}

@run_cron("30 2 * * *")
def nightly():
    pass
"""


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Web:
    def __init__(self, rig, settings=""):
        self.rig = rig
        rig.settings(
            f"web: {{port: 0, trigger_token: {TRIGGER_TOKEN}, allowed_hosts: ['*.example.org']}}\n{settings}"
        )
        rig.plugin("work", PLUGIN)
        self.url = None
        self.start()

    def start(self):
        started = self.rig.log.count("The web admin is at")
        self.container = self.rig.start()
        until(lambda: self.rig.log.count("The web admin is at") > started)
        self.url = self.container.request("values", profile="system", plugin="web")["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.token = self.rig.read(".tasklets/token").strip()

    def begin(self, method, path, body=None, token=None, **headers):
        """Sends the request. `token=""` sends none, and the default is the owner's."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token := self.token if token is None else token:
            headers["Authorization"] = f"Bearer {token}"
        connection.request(method, path, body, headers)
        return connection

    @staticmethod
    def finish(connection):
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.finish(self.begin("GET", path, **options))

    def post(self, path, body=b"", **options):
        body = urlencode(body, doseq=True) if isinstance(body, dict) else body
        return self.finish(
            self.begin("POST", path, body.encode() if isinstance(body, str) else body, **options)
        )

    def act(self, action, **form):
        return self.post(f"/actions/{action}", form)

    def page(self, path):
        answer = self.get(path)
        assert answer.status == 200, answer.text + self.rig.log[-3000:]
        return answer.text

    def sign_in(self):
        """The options that make a request a signed-in browser's."""
        return {
            "token": "",
            "X_Session": self.post("/sign-in", {"token": self.token}, token="").json["session"],
        }

    def sign_in_by_link(self, page, url=None, token=None):
        page.goto(f"{url or self.url}/sign-in?next=/queues#token={token or self.token}", wait_until="commit")
        page.wait_for_selector("#live[data-state=Live]", state="attached")

    def submit(self, name, /, *args, **kwargs):
        return self.container.tasklet(name).submit(*args, **kwargs)


def visit(page, path):
    """Returns once the page's script has filled it."""
    page.goto(urljoin(page.url, path))
    page.wait_for_selector("#live[data-state=Live]", state="attached")


def lose_answer(page, button):
    """Presses the button. The action is done, but its answer does not reach the page."""

    def drop(route):
        assert route.fetch().ok
        route.abort()

    page.route("**/actions/*", drop, times=1)
    button.click()
    page.locator("#notice", has_text="will not be done twice").wait_for()


def listed(page):
    return [int(job) for job in re.findall(r'<tr id="job-(\d+)"', page)]


@contextmanager
def answering(page, accept):
    """Answers the page's confirmations, and gives the list of their questions."""
    asked = []

    def answer(dialog):
        asked.append(dialog.message)
        dialog.accept() if accept else dialog.dismiss()

    page.on("dialog", answer)
    try:
        yield asked
    finally:
        page.remove_listener("dialog", answer)
