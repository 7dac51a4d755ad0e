"""`tasklets console`."""

import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.patch_stdout import patch_stdout

from ...model.errors import ContainerError, InvalidInput
from ...model.secrets import is_secret, mask_text
from .. import completion, output
from ..context import Context
from ..following import follow_log, log_line
from ..help import command_list
from ..program import execute
from ..table import TELL
from ..tools.ownership import keeps_owner
from ..views.tasklets import parameters_of
from ..views.words import hint

_OWN = {
    "use": "Send commands to another profile",
    "help": "List the commands, or explain one",
    "exit": "Leave",
}
_BACKLOG = 15


def console(context: Context, profile: str) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput(
            "The console needs a terminal. In a script, use tell; for the log, tell PROFILE log"
        )
    if context.url:
        _Console(context, profile).run(None)
    else:
        _with_history(context, profile)


@keeps_owner
def _with_history(context: Context, profile: str) -> None:
    _Console(context, profile).run(context.home.in_state("console.history"))


class _History(FileHistory):
    def __init__(self, path: str, gives_secrets: Callable[[str], bool]) -> None:
        super().__init__(path)
        self._gives_secrets = gives_secrets

    def store_string(self, string: str) -> None:
        """A line with a secret can be recalled until the console ends, but is not written down."""
        names = (word.partition("=")[0] for word in string.split() if "=" in word or ":" in word)
        if mask_text(string) == string and not any(map(is_secret, names)) and not self._gives_secrets(string):
            super().store_string(string)


class _Console(Completer):
    def __init__(self, context: Context, profile: str) -> None:
        self._context, self._target = context, context.url or context.home.root
        #: Held but at the prompt, so that the log never cuts into a command's output.
        self._screen = threading.Lock()
        self._use(profile)

    def _use(self, profile: str) -> None:
        self._context.request("plugins", profile=profile)
        self._profile = profile

    def run(self, history_file: str | None) -> None:
        history = _History(history_file, self._gives_secrets) if history_file else None
        session: PromptSession[str] = PromptSession(
            history=history, completer=self, complete_while_typing=False, complete_in_thread=True
        )
        output.write([hint(f"Console for {self._target}. Tab completes; try help. Ctrl-D leaves.")])
        self._screen.acquire()
        threading.Thread(target=self._show_log, daemon=True).start()
        with suppress(EOFError):
            while True:
                try:
                    self._obey(self._read(session))
                except KeyboardInterrupt:
                    continue
                except ContainerError as error:
                    self._context.report(error)

    def _read(self, session: PromptSession[str]) -> list[str]:
        with patch_stdout(raw=True):
            self._screen.release()
            try:
                line = session.prompt([("bold", f"{output.one_line(self._profile)}> ")])
            finally:
                self._screen.acquire()
        try:
            return shlex.split(line)
        except ValueError as error:
            raise InvalidInput(f"Cannot read that line: {str(error).lower()}") from None

    def _gives_secrets(self, line: str) -> bool:
        """Whether it passes arguments to a tasklet that takes a secret, which the line need not name."""
        with suppress(ValueError):
            match self._for_tell(shlex.split(line)):
                case [profile, "run" | "schedule", *words]:
                    for word in words[:-1]:
                        with suppress(ContainerError):
                            info = self._context.request("info", profile=profile, tasklet=word)
                            return any(p.secrets or is_secret(p.name) for p in parameters_of(info))
        return False

    def _obey(self, words: list[str]) -> None:
        match words:
            case []:
                pass
            case ["exit" | "quit"]:
                raise EOFError
            case ["help"]:
                own = [(output.styled(name, output.CYAN), about) for name, about in _OWN.items()]
                output.write([*command_list(TELL), "", *output.table((), own, "  ")])
            case ["use", profile]:
                self._use(profile)
            case ["use", *_]:
                raise InvalidInput("Name one profile, as in: use default")
            case _:
                execute("tell", self._for_tell(words), self._target)

    def _for_tell(self, words: list[str]) -> list[str]:
        """A line may start with `tell` or with a profile, as it would in a shell."""
        if words[:1] == ["tell"]:
            return words[1:]
        is_command = not words or any(each.name == words[0] for each in TELL)
        return (
            words
            if not is_command and words[0] in completion.profiles(self._context)
            else [self._profile, *words]
        )

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        words, start = completion.split_unfinished(document.text_before_cursor)
        found = completion.offers(
            "tell", [] if words == ["use"] else self._for_tell(words), start, self._target
        )
        if not words:
            found |= _OWN | completion.profiles(self._context)
        for word, about in found.items():
            if word.startswith(start):
                ending = "" if word.endswith("=") else " "
                yield Completion(shlex.quote(word) + ending, -len(start), word, output.one_line(about))

    def _show_log(self) -> None:
        while True:
            with suppress(ContainerError):
                for lines in follow_log(self._context, None, _BACKLOG, self._say):
                    self._say(*map(log_line, lines))
            time.sleep(1)

    def _say(self, *lines: output.Line) -> None:
        if lines:
            with self._screen:
                output.write(lines)
