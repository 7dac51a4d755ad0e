"""Nothing stale is shown as live, and a page that cannot be shown says why."""

import apsw
from playwright.sync_api import expect

from tests.builtin.web.support import Web, answering, visit


def test_what_has_gone_leaves_the_page_even_while_it_is_focused_or_selected(page, web):
    actors = [web.container.actor(f"gone-{n}", plugin="work", create=True) for n in range(3)]
    visit(page, "/actors")
    with answering(page, accept=True):
        page.locator("#actor-gone-1").get_by_role("button", name="Stop").click()
        expect(page.get_by_role("link", name="gone-")).to_have_text(["gone-0", "gone-2"])
    assert [actor.alive for actor in actors] == [True, False, True]

    web.rig.plugin("mended", "raise ValueError('not yet')")
    visit(page, "/plugins")
    (error := page.locator("#plugin-mended .alert")).select_text()
    web.rig.plugin("mended", "@tasklet\ndef works(): pass")
    expect(error).not_to_be_attached()

    job = web.submit("fail", "bell\a escape\x1b turn\u202e" + "x" * 24_000).wait()
    visit(page, f"/jobs/{job.id}")
    for part in ("#error", ".alert.warning", "#progress"):
        expect(page.locator(part)).to_contain_text(r"bell\x07 escape\x1b turn\u202e")
    expect(page.locator("#traceback")).to_contain_text('work.py", line')
    web.container.request("delete", ids=[job.id])
    expect(page.locator("#refusal")).to_contain_text(f"There is no job {job.id}")


def test_a_locked_store_or_a_stopped_container_is_named_and_the_form_is_kept(page, local_rig):
    web = Web(local_rig)
    web.sign_in_by_link(page)
    [serve] = web.container.jobs(tasklet="web.serve")
    visit(page, f"/jobs/{serve.id}")
    with answering(page, accept=False) as asked:
        page.get_by_role("button", name="Cancel").click()
    assert "is the web admin itself" in asked[0] and not serve.refresh().cancel_requested

    visit(page, "/tasklets/default/work.login")
    (password := page.get_by_label("password")).fill("typed-pw")
    holder = apsw.Connection(str(local_rig.home / ".tasklets/store.db"))
    holder.set_busy_timeout(30_000)
    holder.execute("BEGIN IMMEDIATE")
    password.press("Enter")
    expect(page.locator("#notice")).to_contain_text("locked")
    holder.close()
    local_rig.kill()
    expect(page.locator("#live")).to_have_text("Stale")
    expect(page.locator("#stale")).to_contain_text("The container does not answer")
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#notice")).to_contain_text("The container does not answer")
    expect(password).to_have_value("typed-pw")


def test_a_forced_run_says_what_it_waits_for_and_the_overview_has_the_last_failure_first(page, web):
    web.rig.plugin(
        "stuck",
        """
        @tasklet
        @hung_after("1h", grace="10ms")
        def deaf(): time.sleep(3600)

        @tasklet
        def slow():
            while not Path("slow-may-fail").exists(): time.sleep(0.02)
            raise OSError
        """,
    )
    deaf, slow = web.submit("deaf"), web.submit("slow")
    web.rig.started(deaf), web.rig.started(slow)
    batch = web.container.tasklet("fail").submit_many([{}] * 6).wait()
    deaf.cancel(force=True)
    visit(page, f"/jobs/{deaf.id}")
    expect(page.locator("header")).to_contain_text(f"other jobs ({slow.id}) get up to 10m to finish")
    web.rig.write("slow-may-fail", "")
    slow.wait()
    visit(page, "/")
    expect(page.locator("[id^=failed-]").first).to_have_id(f"failed-{slow.id}")

    visit(page, "/batches")
    web.container.request("delete", ids=list(range(batch.id + 1, batch.id + 7)))
    expect(row := page.locator(f"#batch-{batch.id}")).to_contain_text("6 jobs deleted")
    expect(row.get_by_role("button")).to_have_count(0)
    assert 'Failed <span class="tag">0<' in web.page(f"/jobs?batch={batch.id}")
