"""`django.tasks` needs a newer Python than the suite does, so these run projects in `.venv-django`."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest

from tests.conftest import need
from tests.support.rig import until

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-django/bin/python"


class Project:
    """A copy of a project, with a database of its own."""

    def __init__(self, source, folder, database):
        self.folder, self.database = shutil.copytree(source, folder), database
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TASKLETS_")}
        self.env["DATABASE_URL"] = database

    def start(self, *words, **options):
        return subprocess.Popen([PYTHON, *words], cwd=self.folder, env=self.env, **options)

    def run(self, *words):
        options = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 100}
        done = subprocess.run([PYTHON, *words], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def query(self, sql):
        with psycopg.connect(self.database) as connection:
            return connection.execute(sql).fetchall()


@pytest.fixture
def copy_of(postgres, tmp_path):
    need(PYTHON.exists(), "Django's environment (make .venv-django/.installed)")
    return lambda source: Project(ROOT / source, tmp_path / "project", postgres.new_database())


@pytest.mark.parametrize("file", ["in_a_sandbox.py", "in_a_container.py"])
def test_the_back_end(copy_of, file):
    assert " passed" in copy_of("tests/django/project").run("-m", "pytest", "-q", "--tb=short", file)


def test_the_examples_own_tests(copy_of):
    shop = copy_of("examples/django_shop")
    assert "3 passed" in shop.run("-m", "pytest", "-q", "--tb=short")
    assert not (shop.folder / "tasklets/.tasklets").exists()


def test_the_example_under_gunicorn_with_a_rollback_and_a_stopped_container(copy_of):
    shop, listener = copy_of("examples/django_shop"), socket.create_server(("127.0.0.1", 0))

    def fetch(path, item=None):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"
        try:
            with build_opener(ProxyHandler({})).open(url, item and f"item={item}".encode(), 30) as answer:
                return json.load(answer)
        except HTTPError as error:
            return error.code

    def receipt_of(order):
        return until(lambda: fetch(f"receipts/{order['receipt']}")["text"])

    def start_container():
        processes.append(shop.start("manage.py", "tasklets"))
        until(lambda: (shop.folder / "tasklets/.tasklets/control.sock").exists())
        return processes[-1]

    shop.run("manage.py", "migrate")
    bind, processes = f"fd://{listener.fileno()}", []
    try:
        container = start_container()
        gunicorn = ["-m", "gunicorn", "mysite.wsgi", "--workers=2", "--preload", "--no-control-socket"]
        processes.append(shop.start(*gunicorn, "--bind", bind, pass_fds=[listener.fileno()]))
        assert receipt_of(fetch("orders", "tea")) == "Thank you for order 1: tea"
        assert fetch("receipts/unknown") == 404

        container.terminate()
        assert container.wait(30) == 0
        assert fetch("orders", "gold") == 409
        orders = [fetch("orders", "cups") for _ in range(5)]
        # One transaction wrote both the order and its entry.
        together = "SELECT FROM tasklets.inbox i JOIN orders_order o ON o.xmin = i.xmin WHERE job = 0"
        assert len(shop.query(together)) == len(shop.query("SELECT FROM tasklets.inbox WHERE job = 0")) == 5

        start_container()
        assert all(receipt_of(order).endswith("cups") for order in orders)
        assert shop.query("SELECT receipts_sent FROM orders_order") == [(1,)] * 6
    finally:
        for process in processes:
            process.terminate()
            process.wait(30)
        listener.close()
