"""Nothing typed is lost, and no action is done twice by accident."""

from playwright.sync_api import expect

from tests.builtin.web.support import lose_answer, visit


def shown_job(page, web):
    expect(page.locator("h1")).to_contain_text("succeeded")
    return web.container.job(int(page.url.rpartition("/")[2]))


def test_a_refused_form_marks_each_field_keeps_the_password_and_can_give_any_value(page, web):
    visit(page, "/tasklets/default/work.typed")
    count, size, level = (page.get_by_label(name) for name in ("count", "size", "level"))
    expect(level.locator("option")).to_have_text(["LOW (1) (default)", "LOW (1)", "HIGH (2)"])
    expect(page.get_by_label("In the zone")).to_have_value("Asia/Tokyo")
    page.get_by_label("body").fill(secret := "-----BEGIN-----\nkey\n-----END-----\n")
    page.keyboard.press("Control+A")
    page.keyboard.press("Control+X")
    page.get_by_label("password").press("Control+V")
    expect(page.get_by_label("password")).to_have_css("-webkit-text-security", "disc")
    level.select_option(label="HIGH (2)")
    page.locator("[name='arg.at']").fill("2027-03-01T09:30:15")
    page.locator("[name='blank.title']").select_option("empty text")
    page.get_by_label("body").fill("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two")
    count.fill("many")
    size.fill("1.5")
    page.keyboard.press("Enter")
    expect(count).to_have_accessible_description("count must be a whole number, got 'many'")
    expect(size).to_have_accessible_description("size must be a whole number, got '1.5'")
    expect(count).to_be_focused()

    count.clear()
    page.locator("[name='blank.count']").select_option("none")
    size.fill("2")
    page.keyboard.press("Enter")
    expected = [None, 2, "", "one\ntwo", "HIGH", "2027-03-01T09:30:15+09:00", secret[::-1]]
    assert shown_job(page, web).result() == expected


def test_a_form_outlives_its_tasklet_and_a_renamed_parameter_and_a_lost_answer_makes_one_job(page, web):
    def load(parameter):
        web.rig.plugin("renamed", f"@tasklet\ndef purge({parameter}: int = 0): return {parameter}")
        web.container.request("reload", plugin="renamed")

    load("days")
    visit(page, "/tasklets/default/renamed.purge")
    page.get_by_label("days").fill("90")
    (web.rig.home / "profiles/default/renamed.py").unlink()
    expect(page.locator("h1")).to_have_text("Not found")
    expect(page.get_by_label("days")).to_be_focused()
    load("keep")
    expect(page.locator("#details #run")).to_be_visible()
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#run [role=alert]")).to_contain_text("no longer takes days")
    expect(page.get_by_label("days")).to_have_value("90")
    assert not web.container.jobs(tasklet="purge")
    page.get_by_label("keep").fill("90")
    run_now = page.get_by_role("button", name="Run now")
    lose_answer(page, run_now)
    run_now.click()
    assert shown_job(page, web).result() == 90
    assert len(web.container.jobs(tasklet="purge")) == 1


def test_a_double_click_is_one_action_whatever_takes_the_buttons_place(page, web):
    def click_twice(name, then):
        button = page.get_by_role("button", name=name, exact=True)
        button.dblclick()
        expect(page.locator("h1")).to_contain_text(then)

    sent = []
    page.on("request", count := lambda request: request.method == "POST" and sent.append(request.url))
    visit(page, "/tasklets/default/work.nightly")
    # As a slow second tap does, this hits each button at the moment that it takes the first one's place.
    page.evaluate(
        "new MutationObserver(() => document.querySelector('.action button').click())"
        ".observe(document.querySelector('.action'), {attributeFilter: ['action']})"
    )
    click_twice("Suspend", "suspended")
    web.container.request("resume", tasklet="nightly")
    expect(page.locator("h1")).not_to_contain_text("suspended")
    web.container.request("suspend", tasklet="nightly")
    page.get_by_role("button", name="Resume").dblclick()
    expect(page.locator("h1")).not_to_contain_text("suspended")
    page.get_by_label("Delay").fill("1h")
    click_twice("Run now", "queued")
    click_twice("Cancel", "cancelled")
    click_twice("Retry", "succeeded")
    page.remove_listener("request", count)
    actions = [url.rpartition("/")[2] for url in sent]
    assert actions == ["suspend-tasklet", "resume-tasklet", "run", "cancel", "retry"]
