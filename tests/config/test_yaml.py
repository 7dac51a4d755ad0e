import os
import subprocess
import sys

import pytest

from tasklet_container.config.container import load_container_settings
from tasklet_container.model.errors import LoadError


@pytest.mark.parametrize(
    "text", ["17:30", "NO", "1.10", "0123", "0x1F", "1e3", "2027-01-02", "on", "Größe", "$5"]
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_scalar_reaches_a_setting_as_written(read_profile, text, start, newline):
    lines = ["settings:", "  feeds:", f"    value: {text}", "env:", f"  VALUE: {text}", ""]
    profile = read_profile(start + newline.join(lines))
    assert profile.settings == {"feeds": {"value": text}}
    assert profile.env == {"VALUE": text}


def test_only_an_unquoted_null_is_none(read_profile):
    profile = read_profile("settings:\n  p:\n    a:\n    b: [~, null, 'null', '', !!str null]\n")
    assert profile.settings["p"] == {"a": None, "b": [None, None, "null", "", "null"]}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("reload: true\npool: {a: 1}", 2, "unknown key 'pool'; did you mean 'pools'?"),
        ("reload: true\n\nreload: false", 3, "repeated key 'reload'; it is also on line 1"),
        ("settings:\n  p:\n    a: 1\n    a: 2", 4, "repeated key 'a'"),
        ("pools:\n\tscheduled: 2", 2, "a tab cannot indent"),
        ("pools:\n  a: 1\n\tb: 2", 3, "a tab cannot indent"),
        ("settings:\n  p:\n\xa0\xa0\xa0\xa0a: 1", 3, "use plain spaces"),
        ("tasklets:\n  p.t:\n    schedule: */5 * * * *", 3, "starts with * needs quotes"),
        ("tasklets:\n  p.t: {schedule: * * * * *}", 2, "starts with * needs quotes"),
        ("reload:\xa0true\nautostart: true", 1, "no-break space"),
        ("env: {}\nreload:\xa0true\nautostart: true", 2, "no-break space"),
        ("```yaml\nreload: true\n```", 1, "Markdown code fence"),
        ("plugins: [*]", 1, "starts with * needs quotes"),
        ("tasklets:\n  p.t:\n    schedule: @daily", 3, "needs quotes"),
        ("settings:\n  p: {token: ${TOKEN}}", 2, "a reference needs quotes"),
        ("settings:\n  p: {price: 1,5}", 2, "quote text that has a comma"),
        ("env:\n  A: !secret", 2, "starts with ! needs quotes"),
        ("settings:\n  p:\n    password: &abc", 3, "starts with & needs quotes"),
        ("env:\n  A: !!python/object/apply:os.getpid []", 2, "tags are not supported"),
        ("reload: true\n---\nreload: false", 3, "second YAML document"),
        ("reload: true\nenv: {A: 'x\n\n", 3, "starts on line 2"),
        (b"reload: true\nenv: {A: caf\xe9}\n", 2, "save the file as UTF-8"),
        ("- a", 1, "the file must be a mapping"),
        ("reload: maybe", 1, "reload must be true or false, got 'maybe'"),
        ("pools:\n  a: 0", 2, "a must be at least 1"),
        ("pools:\n  a: 1,000", 2, "a must be a whole number"),
        ("plugins: a, b", 1, "plugins must be a name"),
        ("max_memory: lots", 1, "is not a size"),
        ("env: {A=B: c}", 1, "a variable's name"),
        ('env: {A: "\\0"}', 1, "NUL"),
        ("env:\n  A: ${TASKLETS_TEST_UNSET}", 2, "${TASKLETS_TEST_UNSET} is not set"),
        ("env:\n  A: ${file:absent}", 2, "cannot read 'absent'"),
        ("env:\n  A: ${oops", 2, "a literal ${ as $${"),
        ("env: &a {A: *a}", 1, "no finished anchor"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read_profile, content, line, cause):
    with pytest.raises(LoadError) as raised:
        read_profile(content)
    assert (raised.value.file, raised.value.line) == ("profiles/work/profile.yaml", line)
    assert cause in raised.value.cause


def test_references_are_expanded_once(read_profile, tmp_path, monkeypatch):
    monkeypatch.setenv("FIRST", "${SECOND}: [x")
    monkeypatch.setenv("THREADS", "3")
    (tmp_path / "key.txt").write_text("hunter22\n")
    profile = read_profile(
        "pools:\n  a: ${THREADS}\n"
        "env:\n  A: <${FIRST}>\n  B: ${file:key.txt}\n  C: $${X}\n  D: ${UNSET_1:-plain}"
    )
    assert profile.env == {"A": "<${SECOND}: [x>", "B": "hunter22", "C": "${X}", "D": "plain"}
    assert profile.pools["a"] == 3


def test_anchors_and_merges_share_settings(read_profile):
    profile = read_profile("settings:\n  a: &base {x: 1, y: 2}\n  b:\n    y: 3\n    <<: *base\n")
    assert profile.settings["b"] == {"x": "1", "y": "3"}


def _chain(link, count):
    links = "".join(f"    a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(count))
    return f"settings:\n  p:\n    a0: &a0 [x]\n{links}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(_chain("[@, @, @, @, @, @, @, @]", 30), "expand to more than", id="alias bomb"),
        pytest.param(_chain("[[[[@]]]]", 100), "levels deep", id="depth by aliases"),
        pytest.param("env: " + "[" * 500_000, "levels deep|nesting depth", id="far too deep"),
        pytest.param(f"env: {'[' * 51}{']' * 51}", "50 levels deep", id="just too deep"),
        pytest.param("#" * ((1 << 20) + 1), "limit of 1 MB", id="size"),
    ],
)
def test_a_file_past_a_limit_is_refused(read_profile, content, cause):
    with pytest.raises(LoadError, match=cause):
        read_profile(content)


def test_a_file_just_within_the_limits_is_read(read_profile):
    assert read_profile("reload: no #".ljust(1 << 20, "x")).reload is False
    assert read_profile(f"settings: {{p: {{a: {'[' * 48}{']' * 48}}}}}").settings["p"]["a"]


def test_references_cannot_grow_without_bound(read_profile, tmp_path):
    (tmp_path / "big").write_text("x" * 900)
    with pytest.raises(LoadError, match="expand to more than"):
        read_profile("env:\n  A: ${file:big}${file:big}", limit=1000)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("absent", path)])
def test_a_settings_path_that_is_no_file_is_refused(home, make):
    make(home.settings)
    with pytest.raises(LoadError, match=r"tasklets\.yaml: cannot read"):
        load_container_settings(home)


def test_a_misnamed_settings_file_is_not_ignored(home, tmp_path):
    (tmp_path / "tasklets.yml").write_text("lease: 1s")
    with pytest.raises(LoadError, match=r"rename this file to tasklets\.yaml"):
        load_container_settings(home)


def test_a_plain_home_imports_no_heavy_library(home, tmp_path):
    (tmp_path / "profiles/default").mkdir()
    (tmp_path / "profiles/default/a.py").write_text("import os")
    script = """
import sys
from tasklet_container.config import container, profile
from tasklet_container.container.discovery import files, requirements, scan, watcher
from tasklet_container.model.home import Home
home = Home(sys.argv[1])
container.load_container_settings(home)
assert scan.discover(home, "default", profile.load_profile_settings(home, "default", 100)).plugins["a"]
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script, home.root], text=True).split()
    assert not {"yaml", "importlib.metadata", "tomllib", "watchdog", "uv", "holidays"} & set(loaded)
