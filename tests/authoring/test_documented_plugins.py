import asyncio
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs/plugins.md", ROOT / "docs/hooks.md", *sorted(ROOT.glob("plugins/*/README.md"))]
EXAMPLES = [source for page in PAGES for source in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
#: For one tasklet of each example: the arguments to call it with, and its result or the type of that.
CALLS = {
    "count": (["0"], 0),
    "report": (['{"first": "2027-01-01", "last": "2027-01-31"}', "a", "b"], "30 days from 2 files, as csv"),
    "stale": ([], []),
    "count_rows": (["rows.csv"], 2),
    "greet": ([], "Hello, world"),
    "send_invoices": ([], "Sent"),
    "note": ([], 1),
    "free_on_root": ([], int),
    "announce": ([{"name": "feeds.entry", "data": {"title": "T", "link": "L"}}], None),
}


@pytest.mark.parametrize("source", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_is_a_working_plugin(shop, source):
    Path("rows.csv").write_text("a\nb\n")
    shop.write("demo.py", source, prelude="")
    (name,) = shop.load_target(importlib.import_module("demo")).keys() & CALLS
    args, expected = CALLS[name]
    result = shop.call(name, *args)
    result = asyncio.run(result) if shop.tasklets[name].is_async else result
    assert isinstance(result, expected) if isinstance(expected, type) else result == expected
