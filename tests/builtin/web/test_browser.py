import pytest
from playwright.sync_api import expect

from tests.builtin.web.support import HOSTILE, visit


def test_a_job_is_run_from_its_form_by_keyboard_and_signing_out_closes_the_pages(page, web):
    page.keyboard.press("2")
    page.wait_for_url(f"{web.url}/tasklets")
    expect(page.locator("h1")).to_have_text("Tasklets")
    page.keyboard.press("/")
    page.keyboard.type("export\n")
    page.wait_for_url(f"{web.url}/tasklets?q=export")
    page.get_by_role("link", name="work.export").press("Enter")
    page.get_by_label("kind").select_option("json")
    page.get_by_label("packed").select_option("true")
    page.get_by_label("since").fill("2027-03-01")
    page.get_by_label("tags").fill("a, b")
    page.get_by_label("table").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.get_by_label("Log")).to_have_text(f"exporting {HOSTILE}")
    job = web.container.job(int(page.url.rpartition("/")[2]))
    assert job.asked_by == "page from 127.0.0.1"
    assert job.result() == {
        "table": HOSTILE, "days": 30, "kind": "json", "since": "2027-03-01", "packed": True,
        "tags": ["a", "b"],
    }  # fmt: skip

    page.get_by_label("Sign out").click()
    page.wait_for_url(f"{web.url}/sign-in")
    page.goto(f"{web.url}/queues")
    page.get_by_label("Token").fill(web.token)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{web.url}/queues")


def test_a_log_and_its_progress_are_live_and_selected_text_stays_selected(page, web):
    job = web.submit("steps", "live", 2)
    visit(page, f"/jobs/{job.id}")
    log = page.get_by_label("Log")
    expect(log).to_have_text("before step 0")
    log.select_text()
    web.rig.write("live-0", "")
    expect(log).to_have_text("before step 0\nbefore step 1")
    expect(page.locator("#progress")).to_contain_text("1 of 2")
    assert page.evaluate("String(getSelection())").startswith("before step 0")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#notice")).to_have_text("Cancelling 1 job")
    expect(page.locator("h1")).to_contain_text("cancelled")
    web.rig.write("live-1", "")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(f"#log-{job.id}-2")).to_have_text("before step 0\nbefore step 1")
    page.get_by_role("link", name="Plain text").click()
    expect(page.locator("body")).to_have_text("before step 0\nbefore step 1")


def test_updates_keep_typed_text_focus_scroll_and_ticks(page, web):
    later = web.container.tasklet("export").options(delay="1h")
    batch = later.submit_many([{"table": "kept"}] * 30)
    visit(page, "/jobs?tasklet=export&state=queued")
    search = page.get_by_label("Search", exact=True)
    search.fill("half a wo")
    page.evaluate("scrollTo(0, 600)")
    row = page.locator(f"#job-{batch.id + 20}")
    place = row.bounding_box()["y"]
    expect(page.locator(f"#job-{later.submit('new').id}")).to_be_attached()
    expect(search).to_be_focused()
    expect(search).to_have_value("half a wo")
    assert row.bounding_box()["y"] == pytest.approx(place, abs=2)

    row.get_by_role("checkbox").check()
    newest = page.locator(f"#job-{later.submit('newer').id}")
    expect(page.locator("#live")).to_have_text("Paused")
    expect(newest).not_to_be_attached()
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(newest).to_be_attached()
    assert [job.id for job in web.container.jobs(batch=batch.id, states="cancelled")] == [batch.id + 20]


def test_every_page_fits_a_phone_and_follows_the_theme(page, web):
    job = web.submit("fail", "long" * 200).wait()
    batch = web.container.tasklet("fail").submit_many([{}]).wait()
    web.container.queue("wide" * 50, create=True)
    page.set_viewport_size({"width": 360, "height": 700})
    sections = ("", "tasklets", "jobs", "queues", "batches", "actors", "plugins", "schedules", "audit")
    for path in (*sections, f"jobs/{job.id}", "tasklets/default/work.export"):
        visit(page, f"/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    visit(page, "/tasklets?q=nightly")
    expect(page.get_by_text("at 02:30 every day")).to_be_visible()
    page.get_by_role("button", name="Suspend").click()
    expect(page.locator("tbody .badge")).to_have_text("suspended")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("tbody time")).to_be_visible()
    visit(page, "/batches")
    expect(page.locator(f"#batch-{batch.id}").get_by_role("button", name="Retry failed")).to_be_visible()
    visit(page, "/queues")
    assert page.get_by_text("wide" * 50).evaluate("name => name.scrollWidth <= name.clientWidth")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
