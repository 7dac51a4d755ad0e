"""What the command table is made of. `tell` imports this file, so it stays light."""

from __future__ import annotations


class Parameter:
    """The handler gets its value by `keyword`: the name in lower case, with `_` for `-`, and `from_`.

    `number` asks for a whole number in a range. `completes` is a key of `completion.SOURCES`.
    """

    def __init__(
        self,
        name: str,
        help: str,
        *,
        number: range | None = None,
        choices: tuple[str, ...] = (),
        completes: str | None = None,
        default: object = None,
        many: bool = False,
    ) -> None:
        self.name, self.help, self.number, self.choices = name, help, number, choices
        self.completes, self.default, self.many = completes, default, many
        self.spelling = name.partition(" ")[0]
        word = self.spelling.lstrip("-").lower().replace("-", "_")
        self.keyword = f"{word}_" if word in ("from", "async") else word


class Argument(Parameter):
    """Given by position, such as `TASKLET`. With `many` it takes the rest, as a list."""

    required = True


class OptionalArgument(Argument):
    required = False


class Flag(Parameter):
    """Such as `--force`. The handler gets a bool."""


class Option(Parameter):
    """Takes a value, as `--limit N` or `--limit=N`; name it `"--limit N"`. With `many` it can be repeated."""


class Command:
    """`name` is one word or two. `handler` is `module:function` under this package.

    The function is called with a `Context` and each parameter by keyword. It returns the return code, or None
    for 0, or raises `ContainerError`.
    """

    def __init__(
        self, name: str, summary: str, handler: str, *parameters: Parameter, details: str = ""
    ) -> None:
        self.name, self.summary, self.handler, self.details = name, summary, handler, details
        self.parameters = parameters
        self.arguments = [each for each in parameters if isinstance(each, Argument)]
        self.options = {each.spelling: each for each in parameters if not isinstance(each, Argument)}
