"""Nodes in separate homes on one database. Their tasklets leave marks in the folder above the homes."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import psycopg

#: `alone` notes every overlap: the kernel holds its lock for exactly as long as the run lives.
MARKS = """
import fcntl
from contextlib import contextmanager

HERE = Path.cwd().name

def mark(name, *words):
    with open(f"../{name}.marks", "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

@contextmanager
def alone(name):
    with open(f"../{name}.guard", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            mark("overlaps", name)
        yield

def await_gate(monitor, name="gate"):
    while not os.path.exists(f"../{name}"):
        monitor.sleep(0.02)
"""


def prepare(node, code, lease="15s"):
    node.settings(f"lease: {lease}")
    node.plugin("work", MARKS + textwrap.dedent(code))
    return node.without_built_ins()


def start_together(nodes):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda node: node.start(), nodes))


def marks(node, name):
    return [line.split() for line in node.read(f"../{name}.marks").splitlines()]


def open_gate(node, name="gate"):
    (node.home.parent / name).touch()


def sql(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True, options="-c search_path=tasklets") as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None
