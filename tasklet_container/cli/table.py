"""Every command of both programs. Parsing, help, suggestions, the console and completion all read this."""

from ..model.schedule_options import SCHEDULE_OPTIONS, SLOT_OPTIONS
from .grammar import Argument, Command, Flag, Option, OptionalArgument

#: Every command takes these.
COMMON = {
    each.spelling: each
    for each in (
        Option(
            "--home DIR", "the home; by default TASKLETS_HOME, or the nearest one upward", completes="path"
        ),
        Flag("--json", "print JSON, for errors too"),
        Flag("--help", "show how to use the command"),
        Flag("--version", "print the version"),
    )
}

_POSITIVE, _COUNT = range(1, 1 << 62), range(1, 10_001)
_TASKLET = Argument("TASKLET", "plugin.function, or the function alone if unique", completes="tasklet")
_ARGUMENTS = OptionalArgument("ARG", "values by position, then NAME=VALUE", completes="parameter", many=True)
_WATCH = Flag("--watch", "keep it up to date until Ctrl-C")
_QUEUE = Argument("QUEUE", "the queue's name", completes="queue")
_QUEUE_JOB = Option("--job ID", "only this job of the queue", number=_POSITIVE)
_SCHEDULE = Argument("SCHEDULE", "an interval (15m), a cron line in quotes, or an instant (2027-03-01 09:00)")
_PROFILE = Option("--profile P", "the profile", default="default", completes="profile")
_IMPORT_DETAILS = (
    "Save the output as profiles/default/NAME.commands.yaml. What will behave differently is said on\n"
    "stderr, with its line. So is what cannot be carried over, and then the return code is 4."
)
_STATE = Option(
    "--state S",
    "only jobs in this state; can be repeated",
    choices=("queued", "running", "succeeded", "failed", "cancelled"),
    many=True,
)
_PAGE = (
    Option("--limit N", "how many to show", number=_COUNT, default=20),
    Option("--before ID", "only jobs older than this one", number=_POSITIVE),
)
_JOB_OPTIONS = (
    Option("--priority N", "a lower number goes first", number=range(-1_000_000, 1_000_001)),
    Option("--delay D", "start no sooner than this from now, such as 5m"),
    Option("--at TIME", "start no sooner than this, such as '2027-03-01 09:00'"),
    Option("--expires D", "cancel it if it has not started this long after it is due, or by this time"),
    Option("--unique KEY", "if an unfinished job has this key, use that job"),
    Option("--unique-for D", "and also if one with the key finished within this duration"),
    Option("--lock L", "jobs with one lock run one at a time, in order"),
)
_SCHEDULE_OPTIONS = {
    name: Option(
        f"--{name.replace('_', '-')} {option.placeholder}",
        option.help,
        number=_POSITIVE if option.kind == "count" else None,
        choices=option.choices,
        completes="zone" if option.kind == "zone" else None,
    )
    for name, option in SCHEDULE_OPTIONS.items()
}
#: Both programs take this, and `tell` needs no profile for it.
COMPLETION = Command(
    "completion",
    "Print a shell's completion script for both programs",
    "handlers.shells:script",
    Argument("SHELL", "the shell", choices=("bash", "zsh", "fish")),
    details='In bash or zsh: eval "$(tasklets completion bash)". In fish: tasklets completion fish | source',
)

TELL = (
    Command(
        "run",
        "Run a tasklet, and wait for its result",
        "handlers.running:run",
        _TASKLET,
        _ARGUMENTS,
        Flag("--detach", "print the job's id, and do not wait"),
        *_JOB_OPTIONS,
        Option("--actor ID", "run it in this actor", completes="actor"),
        details="The log and progress go to stderr, and the result to stdout. Ctrl-C cancels the job, and a\n"
        "second one forces it. Words after -- are values, whatever they look like.\n"
        "Return codes: 0 succeeded, 4 with warnings, 8 failed, hung or cancelled,\n"
        "12 not started for a system reason, 16 not started for invalid input.",
    ),
    Command(
        "list",
        "List the tasklets, with their schedules",
        "handlers.tasklets:list_tasklets",
        OptionalArgument("PATTERN", "a glob, or a part of the name", completes="tasklet"),
    ),
    Command(
        "info", "Show a tasklet's parameters, schedules and latest jobs", "handlers.tasklets:info", _TASKLET
    ),
    Command(
        "status",
        "Show the pools, plugins, hosts and runs",
        "handlers.profiles:status",
        _WATCH,
    ),
    Command("plugins", "List the plugins, and why any failed to load", "handlers.profiles:plugins"),
    Command("stacks", "Show where every run is in its code", "handlers.profiles:stacks"),
    Command(
        "jobs",
        "List jobs, newest first",
        "handlers.jobs:jobs",
        Option("--tasklet T", "only this tasklet's; may be a glob", completes="tasklet"),
        _STATE,
        Option("--batch ID", "only this batch's", number=_POSITIVE),
        Option("--search TEXT", "only those that mention this text"),
        *_PAGE,
    ),
    Command(
        "job",
        "Show a job, its steps and each attempt at it",
        "handlers.jobs:job",
        Argument("ID", "the job", number=_POSITIVE),
    ),
    Command(
        "log",
        "Print a job's log, or the profile's",
        "handlers.logs:log",
        OptionalArgument("ID", "the job; without one, the profile's latest lines", number=_POSITIVE),
        Flag("--follow", "go on until the job ends, or until Ctrl-C"),
        Option("--attempt N", "which attempt's; by default the latest", number=_POSITIVE),
        Option("--limit N", "how many of the profile's lines", number=_COUNT, default=100),
    ),
    Command(
        "cancel",
        "Cancel a job, a tasklet's jobs, a batch or everything",
        "handlers.jobs:cancel",
        OptionalArgument("TARGET", "a job's id, or a tasklet", completes="tasklet"),
        Flag("--all", "every unfinished job of the profile"),
        Option("--batch ID", "a batch's unfinished jobs", number=_POSITIVE),
        Flag("--force", "stop runs that ignore the request"),
    ),
    Command(
        "retry",
        "Queue failed jobs again",
        "handlers.jobs:retry",
        OptionalArgument("ID", "a failed or cancelled job", number=_POSITIVE),
        Option("--tasklet PATTERN", "the failed jobs of these tasklets", completes="tasklet"),
        Option("--batch ID", "a batch's failed jobs", number=_POSITIVE),
        Flag("--followers", "also the jobs that were cancelled for following them"),
        Option("--from-step NAME", "for a flow: forget this step and the later ones"),
    ),
    Command(
        "signal",
        "Give a flow a signal",
        "handlers.jobs:signal",
        Argument("ID", "the flow's job", number=_POSITIVE),
        Argument("NAME", "the name that the flow receives"),
        OptionalArgument("DATA", "its data, as JSON"),
        details="A signal that comes early is kept until the flow receives it.",
    ),
    Command(
        "suspend", "Pause a tasklet's schedules, queues and service", "handlers.tasklets:suspend", _TASKLET
    ),
    Command("resume", "Undo suspend", "handlers.tasklets:resume", _TASKLET),
    Command(
        "restart",
        "Stop a service, and start it again",
        "handlers.tasklets:restart",
        Argument("SERVICE", "plugin.name, or the name alone if unique", completes="tasklet"),
        details="It returns once the old run of each copy has ended.",
    ),
    Command(
        "schedule",
        "Give a tasklet a schedule, in place of those it has",
        "handlers.tasklets:schedule",
        _TASKLET,
        _SCHEDULE,
        OptionalArgument("ARG", "NAME=VALUE, for each run", completes="parameter", many=True),
        Flag("--add", "keep the schedules that are in force"),
        *_SCHEDULE_OPTIONS.values(),
    ),
    Command(
        "unschedule",
        "Remove the schedules set by command or, if there are none, turn the declared ones off",
        "handlers.tasklets:unschedule",
        _TASKLET,
        Flag("--reset", "go back to what the code and profile.yaml declare"),
    ),
    Command(
        "reload",
        "Load the plugins afresh",
        "handlers.profiles:reload",
        OptionalArgument("PLUGIN", "only this one", completes="plugin"),
    ),
    Command(
        "rename",
        "Give a renamed plugin or tasklet its jobs, history and values",
        "handlers.profiles:rename",
        Argument("OLD", "the former name: a plugin, or plugin.function"),
        Argument("NEW", "the name that it now has in the code", completes="tasklet"),
    ),
    Command(
        "resize",
        "Change how many threads a pool has",
        "handlers.profiles:resize",
        Argument("POOL", "such as on_demand or scheduled", completes="pool"),
        Argument("SIZE", "the number of threads", number=_COUNT),
    ),
    Command("load", "Start the profile", "handlers.profiles:load"),
    Command("unload", "Stop the profile; its jobs wait", "handlers.profiles:unload"),
)

TASKLETS = (
    Command(
        "init",
        "Make a home",
        "handlers.home:init",
        OptionalArgument("DIR", "where; by default --home, or here", completes="path"),
        details="It adds what is missing, and overwrites nothing.",
    ),
    Command(
        "start",
        "Start the container, in the foreground",
        "handlers.starting:start",
        Flag("--detach", "run in the background, and return once the plugins are imported"),
    ),
    Command(
        "stop",
        "Stop the container",
        "handlers.container:stop",
        Flag("--force", "interrupt runs at once"),
        Flag("--drain", "start nothing, and wait for runs however long they take"),
        details="Runs get 30 s (limits.stop). Those that are interrupted run again at the next start.",
    ),
    Command(
        "status",
        "Show the container, its nodes and its profiles",
        "handlers.container:status",
        _WATCH,
    ),
    Command(
        "problems",
        "List what needs a person",
        "handlers.problems:problems",
        Option("--profile P", "only this profile's, and the store's", completes="profile"),
        Option("--dismiss TASKLET", "close its failing problem until it fails again", completes="tasklet"),
        details="Return codes: 0 for none, 8 for some, 12 for no container.",
    ),
    Command(
        "alerts test",
        "Send each receiver of alerts a message, and fetch the heartbeat",
        "handlers.problems:test_alerts",
        details="The running container sends them. Returns 8 if any did not arrive.",
    ),
    Command(
        "console",
        "The live log, above a prompt that takes tell commands",
        "handlers.console:console",
        OptionalArgument("PROFILE", "the one that commands are for", completes="profile", default="default"),
    ),
    Command("web", "Print the web admin's sign-in address", "handlers.container:web"),
    Command(
        "next",
        "Preview a schedule; needs no container",
        "handlers.preview:next_slots",
        _SCHEDULE,
        Option("--from TIME", "count from here; by default now"),
        Option("--count N", "how many slots", number=_COUNT, default=5),
        *(_SCHEDULE_OPTIONS[name] for name in SLOT_OPTIONS),
    ),
    Command(
        "trigger",
        "Start a tasklet over HTTP, by its trigger id",
        "handlers.trigger:trigger",
        Argument("ID", "as in @run_on_trigger"),
        OptionalArgument("ARG", "NAME=VALUE", many=True),
        Option("--url URL", "the web admin's address; by default TASKLETS_URL, or the home's"),
        Flag("--sync", "wait for the job, whatever the trigger declares"),
        Flag("--async", "do not wait"),
        Flag("--verbose", "print the run's log"),
        details="The token is TASKLETS_TOKEN, or the home's. The return codes are those of tell run.",
    ),
    Command("queue list", "List the queues", "handlers.queues:list_queues"),
    Command("queue create", "Make a queue", "handlers.queues:create", Argument("QUEUE", "its name")),
    Command(
        "queue add",
        "Add a job to a queue, and print its id",
        "handlers.queues:add",
        _QUEUE,
        OptionalArgument("PAYLOAD", "JSON, or - to read it from stdin", default="null"),
        Option("--topic T", "claimants can ask for one topic"),
        Option("--name NAME", "shown in listings"),
        Option("--note TEXT", "shown with the job"),
        *_JOB_OPTIONS,
    ),
    Command(
        "queue jobs",
        "List a queue's jobs; by default the unfinished ones",
        "handlers.queues:jobs",
        _QUEUE,
        Option("--topic T", "only this topic's"),
        _STATE,
        *_PAGE,
    ),
    Command(
        "queue suspend", "Give out none of a queue's jobs", "handlers.queues:suspend", _QUEUE, _QUEUE_JOB
    ),
    Command("queue resume", "Undo queue suspend", "handlers.queues:resume", _QUEUE, _QUEUE_JOB),
    Command(
        "queue delete",
        "Remove a queue, or one of its jobs",
        "handlers.queues:delete",
        _QUEUE,
        _QUEUE_JOB,
        Flag("--force", "cancel the queue's unfinished jobs"),
    ),
    Command("actor list", "List the live actors", "handlers.actors:list_actors"),
    Command(
        "actor stop",
        "Stop an actor, after the jobs that it has",
        "handlers.actors:stop",
        Argument("ID", "the actor", completes="actor"),
        Flag("--force", "cancel its jobs"),
    ),
    Command(
        "token create",
        "Make a token, and print it once",
        "handlers.access:create_token",
        Argument("NAME", "what jobs and the audit trail call its holder"),
        Option("--role ROLE", "what it may do", choices=("viewer", "submitter", "operator")),
        Option("--profile P", "only in this profile; can be repeated", completes="profile", many=True),
        Option("--expires D", "how long it lasts, such as 90d; by default until it is revoked"),
        details="A viewer reads, with secrets masked. A submitter adds jobs, and sees and cancels its own.\n"
        "An operator does all of that for any job, and steers tasklets, schedules, pools and plugins.",
    ),
    Command("token list", "List the tokens", "handlers.access:list_tokens"),
    Command(
        "token revoke",
        "End a token, with its connections and web sessions",
        "handlers.access:revoke_token",
        Argument("NAME", "the token's name"),
    ),
    Command(
        "audit",
        "Show who changed what, newest first",
        "handlers.access:audit",
        Option("--since D", "only this far back, such as 7d"),
        Option("--who NAME", "only this token's or user's doings"),
        Option("--limit N", "how many to show", number=range(1, 10_000), default=50),
        Option("--before ID", "only entries older than this one", number=_POSITIVE),
    ),
    Command(
        "new",
        "Make a plugin project, with an entry point and a test",
        "tools.new:new",
        Argument("NAME", "the plugin's name; a path puts the project elsewhere", completes="path"),
    ),
    Command(
        "install",
        "Put a plugin into a profile, in place of its earlier version",
        "tools.installing:install",
        Argument(
            "SOURCE", "a file, package, project or wheel; a package's name; or a git URL", completes="path"
        ),
        _PROFILE,
        Flag("--force", "install it even if it does not load"),
        details="It is first imported with the profile's settings. If that fails, nothing changes.",
    ),
    Command(
        "uninstall",
        "Take a plugin out of a profile",
        "tools.installing:uninstall",
        Argument("NAME", "the plugin, or its distribution", completes="plugin"),
        _PROFILE,
    ),
    Command(
        "check",
        "Import every plugin, run nothing, and report what is wrong",
        "tools.check:check",
        Option("--profile P", "only this profile", completes="profile"),
        details="Returns 16 if anything is wrong. It leaves the store alone, and is safe beside a container.",
    ),
    Command(
        "debug",
        "Run a tasklet in this process, where breakpoint() works",
        "tools.debug:debug",
        _TASKLET,
        _ARGUMENTS,
        _PROFILE,
        Flag("--pdb", "open the debugger where it raises"),
        details="The plugin's start-up and stop tasklets run around it. No job is stored, and\n"
        "monitor.values starts empty and is not kept.",
    ),
    Command(
        "import crontab",
        "Print a crontab as a commands file",
        "importing.handlers:crontab",
        Argument("FILE", "the crontab, or - to read it from stdin", completes="path"),
        Flag("--system", "it has a user column, as /etc/crontab and the files in /etc/cron.d have"),
        details=_IMPORT_DETAILS,
    ),
    Command(
        "import supervisor",
        "Print supervisord's programs as a commands file",
        "importing.handlers:supervisor",
        Argument("FILE", "supervisord.conf or a file that it includes, or - for stdin", completes="path"),
        details=_IMPORT_DETAILS,
    ),
    Command(
        "systemd",
        "Print a systemd unit for this home",
        "tools.systemd:unit",
        Flag("--user", "for systemctl --user"),
    ),
    Command(
        "inbox",
        "Show the enqueued entries that are not yet jobs, also while no container runs",
        "tools.inbox:show",
        Option("--drop TASKLET", "delete those that wait for this tasklet, named as it is shown"),
        _PROFILE,
    ),
    Command(
        "store backup",
        "Write the whole store to a file, also while a container runs",
        "tools.store:back_up",
        Argument("FILE", "the backup to write", completes="path"),
        Flag("--force", "replace the file if it exists"),
    ),
    Command(
        "store restore",
        "Fill the store from a backup of either database",
        "tools.store:restore",
        Argument("FILE", "the backup to read", completes="path"),
        Flag("--force", "replace a store that holds data or is damaged, and keep it in .tasklets/"),
        details="Every container that uses the store must be stopped.",
    ),
    COMPLETION,
)
