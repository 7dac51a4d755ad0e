import signal

import pytest

CONFIG = """[supervisord]
environment=SHARED="a,b"
directory=/srv
[include]
files = conf.d/*.conf missing/*.ini
[group:shop]
programs=web, worker
; The shop's site
;command=old
[program:web]
command=gunicorn --name=%(group_name)s '100%%' "" ; the comment
user=www-data
autorestart=true
stopsignal=QUIT
stopasgroup=true
stdout_logfile=/dev/stdout
stdout_logfile_maxbytes=0
[program:same]
command=sleep %(ENV_SHARED)s
numprocs=%(ENV_COPIES)s
process_name=%(process_num)s
autostart=false
autorestart=false
stopwaitsecs=600
startretries=9
environment=KEY="%(ENV_API_KEY)s",PLAIN="${HOME}"
"""
WORKER = """[program:worker]
command=worker --port 80%(process_num)02d
directory=%(here)s
numprocs=2
numprocs_start=1
process_name=%(program_name)s_%(process_num)02d
exitcodes=0,2
umask=002
"""


def test_programs_become_services_with_their_settings(imported, tmp_path, monkeypatch):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/worker.conf").write_text(WORKER)
    monkeypatch.setenv("COPIES", "3")
    monkeypatch.setenv("API_KEY", "not-in-the-file")
    result = imported("supervisor", CONFIG)
    assert (result.code, list(result.commands)) == (0, ["web", "same", "worker_01", "worker_02"])
    web, same, first, second = result.commands.values()
    assert all(each.service and each.env["SHARED"] == "a,b" for each in result.commands.values())

    assert (web.run, web.description) == (["gunicorn", "--name=shop", "100%", ""], "The shop's site")
    assert (web.user, web.cwd, web.restart) == ("www-data", "/srv", "always")
    assert (web.stop_signal, web.stop_group) == (signal.SIGQUIT, True)

    assert (same.run, same.copies, same.autostart, same.restart) == (["sleep", "a,b"], 3, False, "never")
    assert (same.stop_wait, same.stop_group) == (600, False)
    assert (same.env["KEY"], same.env["PLAIN"]) == ("not-in-the-file", "${HOME}")
    assert "not-in-the-file" not in result.text

    assert (first.run[-1], second.run[-1], first.cwd) == ("8001", "8002", str(tmp_path / "conf.d"))
    assert (first.restart, first.ok_codes, first.umask) == ("failure", (0, 2), 2)

    noted = [
        result.lines_noted(words) for words in ("no file matches", "group's", "ENV_COPIES", "startretries")
    ]
    assert noted == [[5], [6], [20], [25]]


@pytest.mark.parametrize(
    ("lines", "line", "words", "is_kept"),
    [
        ("command=x\nstdout_logfile=/var/log/x.log", 3, "no log file", True),
        ("command=x\nautorestrat=true", 3, "autorestrat", True),
        ("command=x\n[eventlistener:memmon]\ncommand=memmon", 3, "@run_on_event", True),
        ("command=x\n[group:g]\nprograms=y", 3, "no program", True),
        ("command=date +%F", 2, "%%", False),
        ("command=x %(nothing)s", 2, "nothing", False),
        ("command=x 'open", 2, "quotation", False),
        ("command=x\nenvironment=A=1 B=2", 3, "pairs", False),
        ("command=x\nnumprocs=%(ENV_NOT_SET)s", 3, "set NOT_SET", False),
        ("command=x\nnumprocs=1000000", 1, "1 to 256", False),
        ("command=x\nstopsignal=POLITE", 1, "a signal", False),
        ("user=nobody", 1, "no command", False),
    ],
)
def test_what_cannot_be_carried_is_said_with_its_line(imported, lines, line, words, is_kept):
    result = imported("supervisor", f"[program:x]\n{lines}\n[program:other]\ncommand=true\n")
    assert (result.code, result.lines_noted(words, carried=False)) == (4, [line])
    assert list(result.commands) == ["x"] * is_kept + ["other"]


def test_a_file_of_another_kind_is_refused_with_its_line(imported):
    assert "original:2: a [section] must come" in imported("supervisor", "# cron\n@daily x\n").error
    assert "original:2: this is neither" in imported("supervisor", "[program:x]\ncommand x\n").error
