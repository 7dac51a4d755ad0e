import re
import time

from playwright.sync_api import expect

from tasklet_container.model.jobs import iso
from tests.builtin.web.support import Web, answering, visit
from tests.support.rig import until

TIMED = """
    @run_cron("0 3 * * *", kwargs={"password": "kept-pw"})
    def job(password): pass

    @run_every("1d")
    def job2(): pass
"""
TICKER = '@run_every("200ms")\ndef tick(): pass'


def test_a_schedule_is_changed_by_keyboard_and_only_as_previewed(page, web):
    web.rig.plugin("timed", TIMED)
    web.container.request("reload", plugin="timed")
    visit(page, "/tasklets/default/timed.job")
    expect(page.locator(".lane")).to_have_count(1)
    page.get_by_role("link", name="Change").press("Enter")
    (when := page.get_by_label("When")).fill("61 4 * * *")
    page.keyboard.press("Enter")
    expect(when).to_have_accessible_description(re.compile("minute"))
    when.fill("30 4 * * *")
    page.keyboard.press("Tab")
    page.keyboard.type("UTC\n")
    expect(page.locator("#preview li time")).to_contain_text(["13:30:00 GMT+9"] * 5)
    when.fill("45 4 * * *")
    page.get_by_role("button", name="Save").press("Enter")
    expect(page.locator("#preview")).to_contain_text("at 04:45 every day")
    assert web.container.request("info", tasklet="timed.job")["schedule_source"] == "code"
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#notice")).to_have_text("Saved the schedule")
    [schedule] = web.container.request("info", tasklet="timed.job")["schedules"]
    assert (schedule["when"], schedule["tz"], [*schedule["kwargs"]]) == ("45 4 * * *", "UTC", ["password"])

    with answering(page, accept=True):
        page.get_by_role("button", name="Remove").click()
        expect(page.locator("#schedules tr")).to_have_count(0)
        page.get_by_role("button", name="Use the declared ones").click()
        expect(page.locator("#schedules")).to_contain_text("at 03:00 every day")


def test_a_slot_that_was_missed_has_its_true_cause_also_after_its_schedule_is_gone(page, local_rig):
    def missed(cause):
        [tasklet] = web.container.request("timeline", pattern="ticker")["tasklets"]
        return [slots for slots in tasklet["slots"] if slots["fate"] == "missed" and cause in slots["reason"]]

    local_rig.plugin("ticker", TICKER)
    web = Web(local_rig)
    until(lambda: web.container.jobs(tasklet="tick", states="succeeded"))
    web.container.request("unload")
    web.sign_in_by_link(page)
    visit(page, "/tasklets?q=tick")
    expect(page.locator("tbody tr")).to_contain_text(
        re.compile("every 200ms.*profile default was not loaded", re.S)
    )
    until(lambda: missed("profile default was not loaded"))

    local_rig.plugin("ticker", "raise ValueError('typo')")
    visit(page, "/plugins")
    page.get_by_role("button", name="Load", exact=True).click()
    expect(page.locator("#plugin-ticker")).to_contain_text("typo")
    visit(page, "/tasklets?q=tick")
    page.get_by_role("link", name="ticker.tick").click()
    expect(page.locator("h1")).to_contain_text("not loaded")
    expect(page.locator("#slots")).to_contain_text("plugin ticker failed to load (ValueError: typo)")

    local_rig.plugin("ticker", TICKER)
    mended = iso(time.time())
    until(lambda: web.container.jobs(tasklet="tick", limit=1)[0].submitted_at > mended)
    web.container.request("unschedule", tasklet="tick")
    visit(page, "/schedules")
    expect(page.locator("#timeline")).to_contain_text("It has no schedule now")
    line = page.locator("#troubled tr", has_text="failed to load")
    expect(line.locator("time")).to_contain_text(["GMT+9"] * 2)
    assert not missed("the container was stopped")
