"""supervisord's files as it reads them: sections of options, with `[include]` and `%(name)s`."""

import configparser
import glob
import os
import platform
import re
from typing import NamedTuple

from ...model.errors import InvalidInput, LoadError
from .translation import Place, Translation, read_lines

#: Stands on both sides of a variable's name, where its value is only known once the program runs.
VARIABLE_MARK = "\0"


class Option(NamedTuple):
    text: str
    place: Place


class Section(NamedTuple):
    place: Place
    options: dict[str, Option]
    #: The comments right above it.
    description: str


class Expansions(dict[str, str | int]):
    """What `%(name)s` may name. `ENV_` names that the file does not set become marked variables."""

    def __missing__(self, name: str) -> str:
        if not re.fullmatch(r"ENV_[A-Za-z_][A-Za-z0-9_]*", name):
            raise KeyError(name)
        return f"{VARIABLE_MARK}{name.removeprefix('ENV_')}{VARIABLE_MARK}"

    def expand(self, text: str) -> str:
        if not re.fullmatch(r"(?:[^%]|%%|%\(\w+\)[-#0 +]?\d{0,3}[sdi])*+", text):
            raise InvalidInput("a % must start %(name)s or be written %%")
        try:
            return text % self
        except KeyError as error:
            raise InvalidInput(f"%({error.args[0]}) is not a name that supervisord expands") from None
        except TypeError:
            raise InvalidInput("%(name)d needs a number; write %(name)s") from None

    def expand_now(self, option: Option, translation: Translation) -> str:
        """For a value that is needed at the import, which takes variables from its own environment."""
        pieces = self.expand(option.text).split(VARIABLE_MARK)
        for index in range(1, len(pieces), 2):
            if (name := pieces[index]) not in os.environ:
                raise InvalidInput(f"%(ENV_{name})s is needed now; set {name} and import again")
            translation.differs(option.place, f"%(ENV_{name})s is fixed at the value that {name} has now")
            pieces[index] = os.environ[name]
        return "".join(pieces)


def common_expansions() -> Expansions:
    return Expansions(host_node_name=platform.node())


def read_sections(path: str, translation: Translation) -> dict[str, Section]:
    """Those of the file and of the files that it includes. A section that comes twice is merged."""
    sections = _read_file(path)
    include = sections.pop("include", None)
    if include and (files := include.options.get("files")):
        try:
            patterns = common_expansions().expand_now(files, translation).split()
        except InvalidInput as error:
            raise LoadError(str(error), *files.place) from None
        for pattern in patterns:
            if not (paths := sorted(glob.glob(os.path.join(os.path.dirname(path), pattern)))):
                translation.differs(files.place, f"no file matches {pattern}")
            for included in filter(os.path.isfile, paths):
                for name, section in _read_file(included).items():
                    sections.setdefault(name, section).options.update(section.options)
    if nested := sections.pop("include", None):
        translation.differs(nested.place, "as in supervisord, an included file's [include] is not followed")
    return sections


def _read_file(path: str) -> dict[str, Section]:
    file, lines = read_lines(path)
    parser = configparser.RawConfigParser(inline_comment_prefixes=(";", "#"), strict=False)
    try:
        parser.read_file(lines, file)
    except configparser.MissingSectionHeaderError as error:
        raise LoadError("a [section] must come before this line", file, error.lineno) from None
    except configparser.ParsingError as error:
        raise LoadError("this is neither a [section] nor name=value", file, error.errors[0][0]) from None
    numbers, descriptions = _line_numbers(lines)
    here = os.path.dirname(os.path.abspath(path)).replace("%", "%%")
    sections = {}
    for name in parser.sections():
        place = Place(file, numbers.get((name, ""), 1))
        options = {
            key: Option(text.replace("%(here)s", here), Place(file, numbers.get((name, key), place.line)))
            for key, text in parser.items(name)
        }
        sections[name] = Section(place, options, descriptions.get(name, ""))
    return sections


def _line_numbers(lines: list[str]) -> tuple[dict[tuple[str, str], int], dict[str, str]]:
    """What configparser does not keep: lines by section and option, and the comments above each section."""
    numbers, descriptions, section = {}, {}, ""
    comments: list[str] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith((";", "#")):
            is_prose = not re.match(r"[;#\s]*(\w+\s*=|\[|\W*$)", line)
            comments += [line.strip(";# \t")] * is_prose
            continue
        if header := re.match(r"\[([^]]+)\]", line):
            section = header[1]
            numbers[section, ""], descriptions[section] = number, " ".join(comments)
        elif option := re.match(r"(\w+)\s*[=:]", line):
            numbers[section, option[1].lower()] = number
        comments = []
    return numbers, descriptions
