import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def redirector():
    """A server that redirects everything to itself, and records what it was sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def test_a_trigger_takes_its_defaults_from_the_home_and_uses_no_proxy(demo, redirector):
    proxy, seen = redirector
    env = demo.env | {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
    done = demo.run("tasklets", "trigger", "GREET", "NAME=Ada", "--verbose", env=env)
    assert (done.returncode, done.stdout, seen) == (0, "hello Ada\n", [])
    assert "greeting" in done.stderr
    job = demo.run("tasklets", "trigger", "GREET", "name=Bo", "--async").stdout
    assert demo.client.job(int(job)).result() == "hello Bo"
    missing = demo.run("tasklets", "trigger", "GREET")
    assert missing.returncode == 16 and "name is missing" in missing.stderr


def test_a_trigger_needs_no_home(demo, tmp_path):
    url = json.loads(demo.run("tasklets", "web", "--json").stdout)["url"]

    def trigger(token):
        env = demo.env | {"TASKLETS_URL": url, "TASKLETS_TOKEN": token}
        return demo.run("tasklets", "trigger", "GREET", "name=Cy", "--json", env=env, cwd=tmp_path)

    assert json.loads(trigger("only-for-triggers").stdout)["job"]["result"] == "hello Cy"
    refused = trigger("wrong")
    assert refused.returncode == 16 and "token" in json.loads(refused.stdout)["error"]["message"]


def test_a_token_goes_only_where_it_was_meant_to(demo, redirector):
    url, seen = redirector
    done = demo.run("tasklets", "trigger", "GREET", "--url", url)
    assert (done.returncode, seen) == (16, []) and "TASKLETS_TOKEN" in done.stderr
    done = demo.run("tasklets", "trigger", "A/B", "--url", url, env=demo.env | {"TASKLETS_TOKEN": "given"})
    assert (done.returncode, seen) == (12, [("/trigger/A%2FB", "Bearer given")])
    assert "redirects to /elsewhere" in done.stderr
