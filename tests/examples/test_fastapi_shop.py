"""The FastAPI example, as its guide runs it."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from tests.support.rig import PROGRAMS, until

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/fastapi_shop"


def test_the_guide_quotes_the_example():
    sources = [path.read_text() for path in (*EXAMPLE.glob("shop/*.py"), *EXAMPLE.rglob("*.yaml"))]
    blocks = re.findall(
        r"```(?:python|yaml)\n(?:#.*?\n)?(.*?)```", (ROOT / "docs/guides/fastapi.md").read_text(), re.S
    )
    assert blocks and [block for block in blocks if not any(block in source for source in sources)] == []


def test_orders_get_their_receipts_through_a_rollback_and_a_stopped_container(make_rig, postgres):
    rig = make_rig()
    shutil.copytree(EXAMPLE, rig.home, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    rig.env["DATABASE_URL"] = postgres.new_database()
    container = rig.without_built_ins().start()

    def ask(path, **body):
        with closing(HTTPConnection(*address, timeout=60)) as http:
            headers = {"Content-Type": "application/json"}
            http.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = http.getresponse()
            return response.status, json.load(response)

    def receipt(order):
        return ask(f"/orders/{order['id']}")[1]["receipt"]

    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address, descriptor = listener.getsockname(), listener.fileno()
            command = [PROGRAMS / "uvicorn", "shop.app:app", "--fd", str(descriptor)]
            server = subprocess.Popen(command, cwd=rig.home, env=rig.env, pass_fds=[descriptor])
        stack.enter_context(server)
        stack.callback(server.terminate)

        basket = {"item": "tea", "quantity": 2}
        assert ask("/quotes", **basket) == (200, {"basket": basket, "total": "5.00"})
        _, first = ask("/orders", **basket)
        assert until(lambda: receipt(first)) == "2 x tea: 5.00"
        assert ask("/orders", item="tea", quantity=99)[0] == 409

        rig.stop()
        status, second = ask("/orders", item="cake", quantity=1)
        assert (status, receipt(second)) == (201, None)
        assert ask("/quotes", **basket)[0] == 503
        assert "1 entry waits for a container" in rig.run("tasklets", "inbox").stdout
        rig.start()
        assert until(lambda: receipt(second)) == "1 x cake: 2.50"

    orders = [job.arguments["order_id"] for job in container.jobs(tasklet="make_receipt")]
    assert orders == [second["id"], first["id"]]
