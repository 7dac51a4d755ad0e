"""`--help`, from the table."""

from collections.abc import Iterable, Iterator

from .grammar import Command, Parameter
from .output import BOLD, CYAN, Line, styled, table
from .parsing import Reading
from .table import COMMON, COMPLETION

_ABOUT = {
    "tell": "Run and inspect a profile's tasklets. A profile is a folder in profiles/, such as default.",
    "tasklets": "Make a home, and run its container. To run and inspect tasklets, see: tell --help",
}


def usage(command: Command) -> str:
    words = [command.name]
    for argument in command.arguments:
        word = f"{argument.name} ..." if argument.many else argument.name
        words.append(word if argument.required else f"[{word}]")
    return " ".join(words)


def describe(parameter: Parameter) -> str:
    choices = f": {', '.join(parameter.choices)}" if parameter.choices else ""
    default = "" if parameter.default is None else f" (default: {parameter.default})"
    return parameter.help + choices + default


def command_list(commands: Iterable[Command]) -> Iterator[Line]:
    return table((), [(styled(usage(each), CYAN), each.summary) for each in commands], "  ")


def _section(title: str, parameters: Iterable[Parameter]) -> Iterator[Line]:
    if rows := [(styled(each.name, CYAN), describe(each)) for each in parameters]:
        yield from ("", styled(title, BOLD), *table((), rows, "  "))


def help_for(reading: Reading) -> Iterator[Line]:
    if command := reading.command:
        yield styled("Usage: ", BOLD), f"{reading.prefix} {usage(command)} [OPTIONS]"
        yield from ("", f"{command.summary}.", *command.details.splitlines())
        yield from _section("Arguments", command.arguments)
        yield from _section("Options", reading.known_options.values())
        return
    yield styled("Usage: ", BOLD), f"{reading.prefix} COMMAND [OPTIONS]"
    if reading.program == "tell":
        yield f"       tell {usage(COMPLETION)}"
    yield from ("", _ABOUT[reading.program], "", styled("Commands", BOLD))
    yield from command_list(each for each in reading.commands.values() if each.name.startswith(reading.group))
    yield from _section("Options", COMMON.values())
