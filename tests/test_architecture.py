"""Imports go one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tasklet_container

ROOT = Path(tasklet_container.__file__).parent
#: A package imports only from the rows below its own.
ROWS = [
    {"cli", "builtin", "testing"},
    {"container", "host"},
    {"core"},
    {"store", "authoring"},
    {"client", "schedules", "config"},
    {"system"},
    {"model"},
]
DEPTH = {package: depth for depth, row in enumerate(ROWS) for package in row}


def imported_packages(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{name}" for name in names]
        for name in names:
            top, _, rest = name.partition(".")
            if top == ROOT.name and (inner := rest.partition(".")[0]) in DEPTH:
                yield inner


def imports_of(package):
    files = [*(ROOT / package).rglob("*.py"), *ROOT.glob(f"{package}.py")]
    assert files
    return {(str(path.relative_to(ROOT)), other) for path in files for other in imported_packages(path)}


def test_every_package_has_its_row():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(DEPTH)


@pytest.mark.parametrize("package", sorted(DEPTH))
def test_a_package_imports_only_from_below(package):
    upward = {pair for pair in imports_of(package) if pair[1] != package and DEPTH[pair[1]] <= DEPTH[package]}
    assert not upward


def test_built_ins_reach_the_container_only_through_the_client():
    assert {other for _, other in imports_of("builtin")} <= {"builtin", "client", "model"}
