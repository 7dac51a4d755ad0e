import random
import re
from pathlib import Path

import pytest

from tasklet_container.cli.importing.naming import name_for
from tasklet_container.config.shell_commands import read_commands

CRONTAB = r"""# Edit this file to introduce tasks to be run by cron.
# m h  dom mon dow   command
@hourly first
SHELL=/bin/bash
MAILTO="ops@example.org, root"
 GREETING = ' hello ${x} '

# Dump the shop's database,
# with its Größe
30 2 * * 1-5 cd /srv/shop && bin/backup.sh "$(date +\%F)" >> ${HOME}/log 2>&1 # kept
# 5 * * * * old-job
CRON_TZ=Asia/Tokyo
HOME=/srv
PATH=$PATH:/opt/bin
*/90	22 * * monday	mail -s "It's 10pm" joe%Joe,%%100\% \n%
MAILTO=""
@reboot first --again
"""


def test_a_crontab_keeps_its_meaning(imported):
    result = imported("crontab", CRONTAB)
    first, backup, mail, boot = result.commands.values()
    assert (result.code, list(result.commands)) == (0, ["first", "backup", "mail", "first_2"])

    assert (first.shell, first.cwd, first.mail_to, first.description) == ("/bin/sh", "~", None, "")
    assert first.env == {"PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    assert first.override.schedules == [{"when": "@hourly"}]
    assert first.override.schedule_options == {"missed": "skip"}

    assert backup.run == 'cd /srv/shop && bin/backup.sh "$(date +%F)" >> ${HOME}/log 2>&1 # kept'
    assert backup.description == "Dump the shop's database, with its Größe"
    assert (backup.shell, backup.mail_to, backup.input) == ("/bin/bash", ["ops@example.org", "root"], "")
    assert backup.env["GREETING"] == " hello ${x} "

    assert (mail.run, mail.input) == ('mail -s "It\'s 10pm" joe', "Joe,\n\n100% \\n\n")
    assert (mail.cwd, mail.env["HOME"], mail.env["PATH"]) == ("/srv", "/srv", "$PATH:/opt/bin")
    assert mail.override.schedules == [{"when": "*/60 22 * * mon"}]
    assert mail.override.schedule_options == {"missed": "skip", "tz": "Asia/Tokyo"}
    assert not mail.description and "# 5 * * * * old-job" in result.text

    assert boot.at_boot and not boot.mail_to and not boot.override.changes_schedule

    assert result.lines_noted("overlap") == [3, 10, 15]
    assert result.lines_noted("no MAILTO") == [3]
    assert result.lines_noted("not expanded") == [6, 14]
    assert result.lines_noted("first %") == result.lines_noted("step") == [15]
    assert result.lines_noted("service: true") == [17]


def test_the_way_a_crontab_was_saved_changes_nothing(imported):
    saved = b"\xef\xbb\xbf" + CRONTAB.rstrip().replace("\n", " \r\n").encode()
    assert imported("crontab", saved).text == imported("crontab", CRONTAB).text
    for encoding in ("utf-16", "utf-16-le", "latin-1"):
        assert "save the file as UTF-8" in imported("crontab", CRONTAB.encode(encoding)).error
    assert "larger than" in imported("crontab", "#\n" * 600_000).error


def test_the_file_is_printed_as_utf_8_in_any_locale(local_rig):
    env = local_rig.env | {"PYTHONIOENCODING": "ascii"}
    done = local_rig.run("tasklets", "import", "crontab", "-", input="@daily ls Größe\nbad\n", env=env)
    assert "run: ls Größe\n" in done.stdout
    assert done.returncode == 4 and "stdin:2: not carried: " in done.stderr


def test_the_user_column_is_carried_or_pointed_out(imported):
    text = (
        "17 * * * * root cd / && run-parts --report /etc/cron.hourly\n@daily no-such-user true\n@daily root\n"
    )
    result = imported("crontab", text, "--system")
    assert [(name, each.user) for name, each in result.commands.items()] == [
        ("cron_hourly", "root"),
        ("true", "no-such-user"),
    ]
    assert (result.lines_noted("has no user"), result.lines_noted("a user and", carried=False)) == ([2], [3])
    assert imported("crontab", text).lines_noted("--system") == [1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 25 * * * late", "the hour must be"),
        ("0 0 31 2 * never", "never fires"),
        ("0~30 1 * * * random", "the minute must be"),
        ("@sometimes x", "unknown nickname"),
        ("* * * * short", "neither"),
        ("export A=1", "neither"),
        ("* * * * * %only input", "empty"),
        ("CRON_TZ=Mars/Olympus", "unknown time zone"),
        ("MAILTO=-oQ/tmp", "an address"),
        ("RANDOM_DELAY=30", "no counterpart"),
    ],
)
def test_what_cannot_be_carried_is_said_with_its_line_and_the_rest_is_kept(imported, line, words):
    result = imported("crontab", f"@daily before\n{line}\n@daily after\n")
    assert (result.code, list(result.commands)) == (4, ["before", "after"])
    assert result.lines_noted(words, carried=False) == [2] and line in result.text


def test_any_text_reaches_the_commands_file_unchanged(imported):
    chance = random.Random(1)
    pieces = [*"'\"#:&*!|>[]{},~-?@` \t\x1b\x85\u2028\u202eé", "${A}", "$${A}", "null", ": ", " #", "---"]
    texts = ["x" + "".join(chance.choices(pieces, k=5)) + "x" for _ in range(100)] + ["null", "~", "[ -f x ]"]
    result = imported("crontab", "".join(f"# {text}\nV={text}\n@daily {text}\n" for text in texts))
    assert [(each.run, each.env["V"]) for each in result.commands.values()] == [(t, t) for t in texts]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("flock -n /tmp/b.lock nice -n 10 timeout 1h ${BIN}/Backup.sh --all", "backup"),
        ("cd /srv && DEBUG=1 venv/bin/python3.12 manage.py clearsessions > /dev/null", "clearsessions"),
        ("test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }", "cron.daily"),
        ("/usr/bin/certbot renew -q", "certbot_renew"),
        ("mysqldump -u root hunter2 | gzip", "mysqldump"),
        ("/srv/app/run.sh now", "run"),
        ("cd /srv", "command"),
    ],
)
def test_a_command_is_named_for_the_program_that_does_its_work(line, name):
    assert name_for(line) == name


def test_the_manuals_examples_are_true(imported):
    def blocks(page):
        return re.findall(r"```(\w+)\n(.*?)```", (Path(__file__).parents[3] / page).read_text(), re.DOTALL)

    moving = dict(blocks("docs/guides/moving-in.md"))
    assert imported("crontab", moving["crontab"]).text == moving["yaml"]
    files = [text for _, text in blocks("docs/guides/shell-commands.md") if "commands:" in text]
    assert files and all(read_commands(text.encode(), "manual", "/") for text in files)
