import json
from types import SimpleNamespace

import pytest

from tasklet_container.cli.program import execute
from tasklet_container.config.shell_commands import read_commands


@pytest.fixture
def imported(tmp_path, capsys):
    """Imports a text or bytes, and reads the result as the container would."""

    def run(kind, content, *options):
        path = tmp_path / "original"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        code = execute("tasklets", ["import", kind, str(path), "--json", *options])
        answer = json.loads(capsys.readouterr().out)
        if "error" in answer:
            return SimpleNamespace(code=code, error=answer["error"]["message"])

        def lines_noted(words, carried=True):
            notes = [
                note for note in answer["notes"] if words in note["message"] and note["carried"] == carried
            ]
            return [line for note in notes for line in note["lines"]]

        commands = read_commands(answer["text"].encode(), "imported", str(tmp_path))
        return SimpleNamespace(code=code, commands=commands, text=answer["text"], lines_noted=lines_noted)

    return run
