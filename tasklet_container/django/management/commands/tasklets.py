"""`manage.py tasklets`."""

import os
import sys
from argparse import REMAINDER
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from ....model.errors import ContainerError
from ... import project

_LAUNCH = "import sys; from tasklet_container.cli.program import launch; sys.exit(launch(sys.argv.pop(1)))"


class Command(BaseCommand):
    help = "Run a container for this project, or give that container a command such as `status`."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "words",
            nargs=REMAINDER,
            help="a command of `tasklets`, or `tell` and its words; by default `start`",
        )

    def handle(self, *, words: list[str], **_: Any) -> None:
        program, *words = words if words[:1] == ["tell"] else ["tasklets", *(words or ["start"])]
        options = project.backend_options()
        is_start = (program, *words[:1]) == ("tasklets", "start")
        if options.url and not is_start:
            os.environ.update({"TASKLETS_URL": options.url, "TASKLETS_TOKEN": options.token or ""})
        else:
            home = project.home_of(options)
            try:
                if is_start:
                    project.make_home(home, options.profile)
                    project.require_app(home, options.profile)
                else:
                    project.destination(options)
            except (ContainerError, OSError) as error:
                raise CommandError(error) from None
            os.environ["TASKLETS_HOME"] = home.root
        # A fresh process, since the container must hold neither the project's code nor its connections.
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-P", "-c", _LAUNCH, program, *words])
