"""A readable name for a line of shell, taken from the program that does its work."""

import os
import re

#: These only prepare or guard the real work, so their part of the line is passed over.
_PREPARING = re.compile(r"((/usr)?/bin/)?(cd|test|\[\[?|command|which|\.|source|export|sleep|umask|set|if)")
#: These run the program that follows them.
_WRAPPERS = re.compile(
    r"nice|ionice|nohup|time|timeout|flock|env|sudo|exec|chronic|cronic|run-one|then|bundle|poetry|uv|run"
    r"|(ba|da|z)?sh|(python|php|perl|ruby|node)[\d.]*"
)
#: Options, variables, numbers, durations and lock files, which stand between a wrapper and its program.
_NOT_A_PROGRAM = re.compile(
    r"-.*|\w+=.*|[\d.]+[smhd]?|.*[./](lock|lockfile|lck|pid)|/(var|run)/lock/.*|.*[<>].*"
)
#: These do many things, so the next word says more than their own name.
_DISPATCHERS = {"manage", "django-admin", "artisan", "rake", "rails", "console", "flask", "run-parts"}
#: These are named together with their subcommand.
_SUITES = {
    "git",
    "docker",
    "systemctl",
    "certbot",
    "apt-get",
    "restic",
    "borg",
    "rclone",
    "wp",
    "npm",
    "make",
}


def name_for(line: str) -> str:
    """Other arguments stay out of the name, since they may be secrets."""
    for part in re.split(r"&&|\|\||[;|(){}]", re.sub(r"\$\{\w+\}|\$\([^()]*\)", "$_", line[:2000])):
        words = [word.strip("'\"") for word in part.split()]
        words = [word for word in words if word and not _NOT_A_PROGRAM.fullmatch(word)]
        while len(words) > 1 and _WRAPPERS.fullmatch(os.path.basename(words[0])):
            del words[0]
        if not words or _PREPARING.fullmatch(words[0]):
            continue
        stems = list(map(_stem, words[:2]))
        if len(stems) > 1 and stems[0] in _DISPATCHERS:
            return stems[1]
        return "_".join(stems) if stems[0] in _SUITES else stems[0]
    return "command"


def _stem(word: str) -> str:
    return re.sub(r"\.(sh|bash|py|php|pl|rb|js)$", "", os.path.basename(word.rstrip("/"))).lower()
