import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.builtin.web.support import Web
from tests.conftest import need
from tests.support.rig import Rig


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """Shared, so tests must not count on being the only ones with jobs in it."""
    rig = Rig(tmp_path_factory.mktemp("web"))
    try:
        yield Web(rig, "limits: {size: 1MB}")
    finally:
        rig.close()
    assert "Exception in ASGI application" not in rig.log, rig.log[-6000:]


@pytest.fixture(scope="package")
def browser():
    need(program := shutil.which("chromium"), "Chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="package")
def tab(browser):
    """One for all tests, as a new one costs a process."""
    return browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB", ignore_https_errors=True).new_page()


@pytest.fixture
def page(tab, web):
    """Signed in by the link. Afterwards, no script has failed, and the page has broken no policy."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda line: "Content Security Policy" in line.text and problems.append(line.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    web.sign_in_by_link(tab)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 720})
    assert not problems
