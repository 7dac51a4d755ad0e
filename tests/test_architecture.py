"""Imports go one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tasklet_container

ROOT = Path(tasklet_container.__file__).parent
#: A package imports only from the rows below its own.
ROWS = [
    {"cli", "builtin", "testing"},
    {"container", "host"},
    {"core", "django"},
    {"store", "authoring"},
    {"client"},
    {"schedules", "config"},
    {"system"},
    {"model"},
]
DEPTH = {package: depth for depth, row in enumerate(ROWS) for package in row}


def imported_names(path):
    """Also those that are imported inside a function, or only for type checkers."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name for alias in node.names for name in (base, f"{base}.{alias.name}"))


def imported_packages(path):
    for name in imported_names(path):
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


@pytest.mark.parametrize("package", ["container", "core"])
def test_no_files_of_the_daemon_import_each_other_in_a_circle(package):
    files = {
        ".".join(p.relative_to(ROOT.parent).with_suffix("").parts): p for p in (ROOT / package).rglob("*.py")
    }
    imports = {name: files.keys() & imported_names(path) for name, path in files.items()}
    assert any(imports.values())
    TopologicalSorter(imports).prepare()


def test_the_core_only_decides():
    used = {name.partition(".")[0] for path in (ROOT / "core").glob("*.py") for name in imported_names(path)}
    assert "msgspec" in used and not used & {"asyncio", "threading", "socket", "subprocess", "time", "os"}


def test_commands_do_not_import_the_node():
    used = {name for path in (ROOT / "container/commands").glob("*.py") for name in imported_names(path)}
    assert used and f"{ROOT.name}.container.node" not in used
