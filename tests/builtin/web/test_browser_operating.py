"""Problems, services, commands, people and flows."""

import re

from playwright.sync_api import expect

from tests.builtin.web.support import Web, answering, lose_answer, visit
from tests.builtin.web.tls_proxy import tls_proxy

COMMANDS = """
    commands:
      daemon: {run: 'echo "up as $$"; exec sleep 3600', service: true}
      backup: {run: 'echo dumping; test -e mended || { echo disk full >&2; exit 3; }', schedule: 1d}
      sync: {run: 'exec sleep 3600'}
"""
FLOW = """
    def charge():
        with open("charged", "a") as file: file.write("once")

    @tasklet
    def pack(item: int): return item

    @tasklet
    def order(flow: Flow):
        flow.step(charge)
        flow.map("pack", [{"item": 1}, {"item": 2}])
        if (by := flow.receive("approved", timeout="1d")["by"]) != "finance": raise ValueError(by)
        return by
"""


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"The Tab key does not reach {target}")


def test_on_a_phone_behind_tls_an_operator_mends_what_runs_on_another_node(
    page, make_rig, postgres, tmp_path
):
    database = postgres.new_database()
    web, worker = Web(make_rig(database)), make_rig(database).without_built_ins()
    worker.write("profiles/default/ops.commands.yaml", COMMANDS)
    worker.start().tasklet("backup").submit().wait()
    token = web.container.request("token.create", name="ann", role="operator", profiles=["default"])["token"]
    page.set_viewport_size({"width": 360, "height": 700})
    with tls_proxy(web.port, tmp_path) as url, answering(page, accept=True):
        web.sign_in_by_link(page, url, token)
        visit(page, "/")
        expect(page.locator("#nodes tbody tr")).to_have_count(2)
        expect(problem := page.locator("#problems tr", has_text="ops.backup")).to_contain_text("disk full")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        problem.get_by_role("link", name="See the error").click()
        page.get_by_role("link", name="ops.backup").click()
        worker.write("mended", "")
        page.get_by_role("button", name="Run it again").click()
        expect(page.locator("#output .badge")).to_have_text("succeeded")
        expect(page.get_by_label("Log")).to_have_text("dumping")

        visit(page, "/tasklets/default/ops.daemon")
        expect(log := page.get_by_label("Log")).to_contain_text("up as")
        first = log.inner_text().strip()
        lose_answer(page, restart := page.get_by_role("button", name="Restart"))
        expect(log).to_have_text(re.compile(f"^(?!{first}\\b)up as"))
        restart.click()
        expect(page.locator("#notice")).to_have_text("Started ops.daemon (sent again, done once)")
        assert len(web.container.jobs(tasklet="ops.daemon")) == 2
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("h1")).to_contain_text("stopped")
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.locator("h1")).to_contain_text("1 running")
        entry = web.container.request("audit")[0]
        assert (entry["who"], entry["note"], entry["action"]) == (
            "token ann",
            "page from 192.0.2.7",
            "resume",
        )

        worker.client.tasklet("sync").submit()
        visit(page, "/tasklets/default/ops.sync")
        page.get_by_role("button", name="Stop this run").click()
        expect(page.locator("#output .badge")).to_have_text("cancelled")

        web.submit("fail", "on PostgreSQL").wait()
        visit(page, "/")
        (problem := page.locator("#problems tr", has_text="work.fail")).get_by_text("Dismiss").click()
        expect(problem).not_to_be_attached()
        assert "job-" in web.page("/jobs?q=postgresql") and "ops.backup" in web.page("/schedules?span=7d")
        web.rig.kill()
        expect(page.locator("#stale")).to_contain_text("its proxy says 502")


def test_by_keyboard_the_owner_makes_a_token_whose_holder_sees_one_profile_and_no_button(page, web):
    job = web.submit("fail").wait()
    page.keyboard.press("0")
    tab_to(page, page.get_by_label("Name"))
    page.keyboard.type("reader")
    tab_to(page, page.get_by_label("Profiles"))
    page.keyboard.type("defualt\n")
    expect(page.get_by_label("Profiles")).to_have_accessible_description(re.compile("did you mean 'default'"))
    page.keyboard.press("Control+A")
    page.keyboard.type("default\n")
    token = page.locator("#made").inner_text()
    expect(page.locator("#token-reader")).to_contain_text("viewer")
    page.keyboard.press("9")
    expect(page.locator("tbody tr").first).to_contain_text("token.create")
    assert token not in page.content()

    tasklets = ("/tasklets", "/tasklets/default/work.nightly?edit=new", "/schedules")
    for path in ("/", "/jobs", f"/jobs/{job.id}", "/queues", "/batches", "/actors", "/plugins", *tasklets):
        answer = web.get(path, token=token)
        assert answer.status == 200 and "/actions/" not in answer.text, path
        assert not re.search('housekeeping|web.serve|href="/tokens"', answer.text), path
    web.sign_in_by_link(page, token=token)
    visit(page, "/tokens")
    expect(page.locator("#refusal")).to_contain_text("is for the container's owner")
    visit(page, "/tasklets")
    (search := page.get_by_label("Find by name")).fill("half a wo")
    web.act("revoke-token", name="reader")
    expect(page.locator("h1")).to_have_text("Signed out")
    expect(search).to_have_value("half a wo")
    expect(page.locator("table")).to_have_count(0)


def test_a_flow_shows_its_steps_and_children_and_is_signalled_and_retried_from_a_step(page, web):
    web.rig.plugin("shop", FLOW)
    unstarted = web.container.tasklet("order").options(delay="1h").submit()
    assert "Send a signal" in web.page(f"/jobs/{unstarted.id}")
    no_flow = web.container.tasklet("pack").options(delay="1h").submit(1)
    assert "Send a signal" not in web.page(f"/jobs/{no_flow.id}")
    job = web.submit("order")
    visit(page, f"/jobs/{job.id}")
    expect(page.locator("#steps .badge")).to_have_text(["succeeded", "succeeded", "waiting"])
    page.get_by_label("Signal").fill("approved")
    page.get_by_label("Data").fill("no")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Data")).to_have_accessible_description(re.compile("must be JSON"))
    page.get_by_label("Data").fill('{"by": "nobody"}')
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_have_text("ValueError: nobody")

    with answering(page, accept=True):
        page.locator("#steps tr", has_text="approved").get_by_role("button", name="Retry from here").click()
        expect(page.locator("h1")).to_contain_text("waiting")
    web.act("signal", id=job.id, name="approved", data='{"by": "finance"}')
    assert (job.refresh().result(30), web.rig.read("charged")) == ("finance", "once")
    page.get_by_role("link", name="batch #").click()
    expect(page.locator("tbody .name")).to_contain_text(["shop.pack"] * 2)
