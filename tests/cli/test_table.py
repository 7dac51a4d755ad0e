import inspect
import random
import re
from importlib import import_module
from pathlib import Path

import pytest

from tasklet_container import InvalidInput
from tasklet_container.cli.completion import SOURCES, split_unfinished
from tasklet_container.cli.parsing import Reading
from tasklet_container.cli.program import execute
from tasklet_container.cli.table import COMMON, TASKLETS, TELL

EVERY = [("tell PROFILE", each) for each in TELL] + [("tasklets", each) for each in TASKLETS]


def values(program, line):
    return Reading(program, line.split()).checked()[1]


def test_every_handler_takes_what_the_table_gives_it():
    for _, command in EVERY:
        module, _, function = command.handler.partition(":")
        handler = getattr(import_module(f"tasklet_container.cli.{module}"), function)
        inspect.signature(handler).bind(None, **{each.keyword: None for each in command.parameters})
        assert {each.completes for each in command.parameters} <= {None, *SOURCES}
        assert not command.options.keys() & COMMON.keys()


def test_the_reference_names_every_command_with_its_options():
    text = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    documented = {}
    for program, section in re.findall(r"^## (.*?)\n(.*?)(?=^##|\Z)", text, re.M | re.S):
        for usages, options in re.findall(r"^\| (`.*?) \|.*\|(.*)\|$", section, re.M):
            for usage in re.findall(r"`(.*?)`", usages):
                name = re.match(r"[a-z ]+", usage)[0].strip()
                documented[program, name] = set(re.findall(r"--[\w-]+|[A-Z]+", usage + options))
    assert documented == {
        (prefix, command.name): {each.spelling for each in command.parameters} for prefix, command in EVERY
    }
    assert all(f"`{spelling}" in text for spelling in COMMON)


def test_every_command_has_help_that_names_its_parameters(capsys):
    for prefix, command in EVERY:
        program, *words = f"{prefix} {command.name} --help".split()
        assert execute(program, words) == 0
        shown = capsys.readouterr().out
        assert all(each.name in shown for each in command.parameters) and command.summary in shown


def test_help_is_a_word_too_and_needs_no_profile(capsys):
    assert execute("tell", ["help", "run"]) == 0
    assert capsys.readouterr().out.startswith("Usage: tell PROFILE run TASKLET")


def test_negative_numbers_and_words_after_two_dashes_are_values():
    found = values("tell", "default run add -5 -.5 - --priority -3 -- --detach -x")
    assert (found["arg"], found["priority"], found["detach"]) == (
        ["-5", "-.5", "-", "--detach", "-x"],
        -3,
        False,
    )


def test_common_options_go_anywhere():
    reading = Reading("tell", ["--json", "default", "--home=/srv", "jobs", "--limit=3"])
    assert (reading.common, reading.checked()[1]["limit"]) == ({"--json": "", "--home": "/srv"}, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tell default statsu", "did you mean 'status'"),
        ("tell default run x --detatch", "did you mean '--detach'"),
        ("tell default run x --days 7", "NAME=VALUE"),
        ("tell default jobs --state faild", "did you mean 'failed'"),
        ("tell default jobs --limit ten", "--limit must be a whole number, got 'ten'"),
        ("tell default jobs --limit 0", "--limit must be at least 1, got 0"),
        ("tell default run x \udcff", "is not UTF-8 text"),
        ("tell default jobs --limit", "--limit needs a value"),
        ("tell default jobs --limit 1 --limit 2", "given twice"),
        ("tell default run", "TASKLET is missing"),
        ("tell default status --watch=no", "takes no value"),
        ("tell default start", "tasklets start"),
        ("tell status", "tell default status"),
        ("tell run export", "tell default run"),
        ("tasklets strat", "did you mean 'start'"),
        ("tasklets jobs", "tell default jobs"),
        ("tasklets queue lsit", "did you mean 'list'"),
        ("tasklets next 0 6 1 1 1", "quote one that has spaces"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(line, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        values(*line.split(" ", 1))


def test_any_line_is_read_or_refused():
    words = ["--", "-", "", "-5", "²", "9" * 5000, "a=b", "--=", "help", "default", "'", "\\", *COMMON]
    words += [word for _, each in EVERY for word in (*each.name.split(), *each.options)]
    chance, read = random.Random(1), 0
    for _ in range(2000):
        line = chance.choices(words, k=chance.randrange(6))
        assert isinstance(split_unfinished(" ".join(line[:3])[:99])[1], str)
        try:
            command, found = Reading(chance.choice(["tell", "tasklets"]), line).checked()
        except InvalidInput:
            continue
        read += 1
        assert found.keys() == {each.keyword for each in command.parameters}
    assert read > 10
