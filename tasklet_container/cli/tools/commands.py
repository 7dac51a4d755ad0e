"""These commands' rows of the table. `tell` imports this file, so it imports only the grammar."""

from ..grammar import Argument, Command, Flag, Option, OptionalArgument

_PROFILE = Option("--profile P", "the profile", default="default", completes="profile")
_IMPORT_DETAILS = (
    "Save the output as profiles/default/NAME.commands.yaml. What will behave differently is said on\n"
    "stderr, with its line. So is what cannot be carried over, and then the return code is 4."
)

COMMANDS = (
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
        Argument("TASKLET", "plugin.function, or the function alone if unique", completes="tasklet"),
        OptionalArgument("ARG", "values by position, then NAME=VALUE", completes="parameter", many=True),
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
)
