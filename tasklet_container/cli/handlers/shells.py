"""`completion SHELL`. The scripts hand the line to the program, in TASKLETS_COMPLETE, and show its offers."""

from __future__ import annotations

import os

from ..completion import offers, split_unfinished
from ..output import one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..context import Context

_SCRIPTS = {
    "bash": r"""_tasklets_complete() {
    local line=${COMP_LINE:0:COMP_POINT} word about
    COMPREPLY=()
    while IFS=$'\t' read -r word about; do
        # Bash replaces only what follows the last = or : of the word.
        [[ ${line##* } == *[=:]* ]] && word=${word#"${line##* }"} && word=$2$word
        [[ $word == *= ]] && compopt -o nospace 2>/dev/null
        printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <(TASKLETS_COMPLETE=$line "$1" 2>/dev/null)
}
complete -o default -F _tasklets_complete tell tasklets""",
    "zsh": r"""#compdef tell tasklets
_tasklets_complete() {
    local line word
    local -a whole open
    for line in ${(f)"$(TASKLETS_COMPLETE="${words[1,CURRENT]}" ${words[1]} 2>/dev/null)"}; do
        word=${line%%$'\t'*}
        if [[ $word == *= ]]; then open+=($word); else whole+=($word); fi
    done
    (( $#whole + $#open )) || { _files; return; }
    compadd -a whole
    compadd -S '' -a open
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
compdef _tasklets_complete tell tasklets""",
    "fish": r"""function __tasklets_complete
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -l found (env TASKLETS_COMPLETE="$line" $argv[1] 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path (commandline --current-token)
    end
end
complete -c tell -f -a '(__tasklets_complete tell)'
complete -c tasklets -f -a '(__tasklets_complete tasklets)'""",
}


def script(context: Context, shell: str) -> None:
    context.show({"shell": shell, "script": _SCRIPTS[shell]}, [_SCRIPTS[shell]])


def complete(program: str, line: str) -> int:
    """Print an offer a line: the word, a tab, and a few words about it."""
    words, start = split_unfinished(line)
    names = [os.path.basename(word) for word in words]
    given = words[names.index(program) + 1 :] if program in names else words[1:]
    for word, about in offers(program, given, start).items():
        print(f"{word}\t{one_line(about)}", flush=True)
    return 0
