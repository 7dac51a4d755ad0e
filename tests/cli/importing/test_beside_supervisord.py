"""The same file under a real supervisord and, imported, under a container."""

import json
import subprocess
import sys

from tests.support.rig import PROGRAMS, until

#: Writes down how it was started, and which signal it got.
PROBE = """
import json, os, signal, sys
signals = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
record = {"arguments": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "umask": os.umask(0)}
path = os.path.join(os.path.dirname(__file__), "seen", sys.argv[1])
open(path, "w").close()
record["signal"] = signal.sigwait(signals)
json.dump(record, open(path, "w"))
"""
MAIN = r"""
[supervisord]
nodaemon=true
logfile=%(here)s/supervisord.log
pidfile=%(here)s/supervisord.pid
childlogdir=%(here)s
environment=SHARED="a,b",OVERRIDDEN=top
[include]
files = conf.d/*.conf
[group:shop]
programs=web,worker

[program:web]
command=PROBE web "two words" 'it''s' a\ b 100%% $HOME "${HOME}" * a;b --in=%(group_name)s/%(program_name)s
    "" %(host_node_name)s %(ENV_OWN)s   ; a comment
directory=%(here)s
environment=OWN="x y",OVERRIDDEN='own',
    URL=http://example.org:80/a,LITERAL="${NOT_SET} %%",OUTER="<%(ENV_OPTIONS)s>"
stopsignal=QUIT
umask=027

[program:variables]
Command: PROBE variables %(ENV_OPTIONS)s "%(ENV_OPTIONS)s" '$x %(ENV_OPTIONS)s' a%(ENV_EMPTY)sb "" ">" ~
directory=%(ENV_FOLDER)s
stopsignal=usr1
stopasgroup=true
"""
INCLUDED = """
[program:worker]
command=PROBE worker%(process_num)d --port=80%(process_num)02d --of=%(numprocs)d
process_name=%(program_name)s_%(process_num)02d
numprocs=2
numprocs_start=1
environment=NUMBER=%(process_num)s
directory=%(here)s
stopsignal=INT
"""
NAMES = ["variables", "web", "worker1", "worker2"]
#: Each manager tells its programs about itself, and a shell about its folder.
OWN_VARIABLES = ("SUPERVISOR_", "TASKLET", "PWD", "OLDPWD", "SHLVL", "_")


def test_imported_programs_get_the_arguments_environment_folder_and_stop_signal_of_the_original(bare_rig):
    rig, probe = bare_rig, f"{sys.executable} -S {bare_rig.home}/probe.py"
    rig.write("probe.py", PROBE)
    main = rig.write("etc/supervisord.conf", MAIN.replace("PROBE", probe))
    rig.write("etc/conf.d/worker.conf", INCLUDED.replace("PROBE", probe))
    rig.write("profiles/default/ops.commands.yaml", rig.run("tasklets", "import", "supervisor", main).stdout)
    rig.env = {"PATH": "/usr/bin:/bin", "HOME": "/h", "USER": "u", "LOGNAME": "u", "LANG": "C.UTF-8"}
    rig.env |= {"OPTIONS": "-a  -b=$c", "EMPTY": "", "FOLDER": str(rig.home / "etc")}
    (seen := rig.home / "seen").mkdir()

    def records(manager):
        try:
            until(lambda: sorted(path.name for path in seen.iterdir()) == NAMES)
        finally:
            manager.terminate()
            manager.wait(60)
        found = {name: json.loads((seen / name).read_text()) for name in NAMES}
        for name, record in found.items():
            record["env"] = {
                key: value for key, value in record["env"].items() if not key.startswith(OWN_VARIABLES)
            }
            (seen / name).unlink()
        return found

    original = records(subprocess.Popen([PROGRAMS / "supervisord", "-c", main], cwd=rig.home, env=rig.env))
    rig.start()
    assert records(rig.process) == original
    assert original["variables"]["arguments"][1:4] == ["-a", "-b=$c", "-a  -b=$c"]
