import pytest

from tasklet_container.testing import Sandbox


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """Makes a Sandbox for the text of a commands file. Its commands run in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def make(text, **options):
        (path := tmp_path / "ops.commands.yaml").write_text(text)
        return Sandbox(path, **options)

    return make
