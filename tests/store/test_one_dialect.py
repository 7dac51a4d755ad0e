"""Each query is written once, for both databases."""

import re
from pathlib import Path

from tasklet_container import store

#: A branch on the database, or words that only one of the two knows.
DIALECT = re.compile(
    r"\.shared\b|PRAGMA|pragma_|VACUUM|\bsqlite_|\bpg_|json_each|unnest|ANY\(|\w::\w"
    r"|(INSERT|UPDATE) OR |ILIKE|GLOB|FOR UPDATE|SKIP LOCKED"
)


def test_only_the_database_classes_know_one_database_from_the_other():
    files = [
        path
        for path in Path(store.__file__).parent.glob("*.py")
        if not path.name.startswith(("sqlite", "postgres"))
    ]
    assert files
    found = [
        (path.name, line) for path in files for line in path.read_text().splitlines() if DIALECT.search(line)
    ]
    assert not found
