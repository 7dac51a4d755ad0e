import textwrap

import pytest

from tasklet_container.config.shell_commands import read_commands
from tasklet_container.model.errors import LoadError


def read(text):
    return read_commands(textwrap.dedent(text).lstrip("\n").encode(), "ops.commands.yaml", "/")


def test_defaults_reach_each_command_that_they_fit():
    nightly, by_hand, web = read("""
        env: {A: top, B: top}
        retries: 2
        missed: skip
        restart: failure
        user: www-data
        shell: /bin/bash
        commands:
          nightly: {run: x, schedule: 1d, env: {B: own}}
          by_hand: {run: x, retries: 0, user: off}
          web: {run: [x, ""], service: true}
    """).values()
    assert (nightly.env, nightly.override.options) == ({"A": "top", "B": "own"}, {"retries": 2})
    assert (nightly.override.schedule_options, nightly.restart) == ({"missed": "skip"}, "always")
    assert (by_hand.override.options, by_hand.user, by_hand.shell) == ({"retries": 0}, None, "/bin/bash")
    assert not by_hand.override.changes_schedule
    assert (web.run, web.restart, web.user, web.override.options) == (["x", ""], "failure", "www-data", {})


def test_references_are_replaced_everywhere_but_in_what_the_command_reads(monkeypatch):
    monkeypatch.setenv("PLACE", "/srv")
    [command] = read("""
        commands:
          run:
            run: echo ${PLACE} ${UNSET#x} $${
            input: ${PLACE}
            cwd: ${PLACE}
            env: {run: "${PLACE}"}
    """).values()
    assert (command.run, command.input) == ("echo ${PLACE} ${UNSET#x} $${", "${PLACE}")
    assert (command.cwd, command.env) == ("/srv", {"run": "/srv"})


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("x: echo hello", "needs keys below it"),
        ("x: {cwd: /}", "has no run"),
        ("x: {run: []}", "needs a program"),
        ("x: {run: x, shedule: 1h}", "did you mean 'schedule'"),
        ("x: {run: x, cwd: ~}", "needs quotes"),
        ("x: {run: x, copies: 2}", "is not a service"),
        ("x: {run: x, service: true, at_boot: true}", "is a service"),
        ("x: {run: [x], shell: /bin/bash}", "no shell"),
        ("x: {run: x, stop_signal: POLITE}", "must be a signal"),
        ("x: {run: x, ok_codes: [256]}", "at most 255"),
        ("x: {run: x, parameters: {a-b: 1}}", "a variable's name"),
        ("x: {run: x, parameters: {from: 1}}", "write FROM"),
        ('x: {run: x, mail_to: "a@b\\nBcc: c@d"}', "an address"),
        ("a.b: {run: x}", "a name of letters"),
    ],
)
def test_a_wrong_command_is_refused_with_its_line(entry, words):
    with pytest.raises(LoadError, match=f"^ops.commands.yaml:3: .*{words}"):
        read(f"commands:\n  fine: {{run: x}}\n  {entry}")
