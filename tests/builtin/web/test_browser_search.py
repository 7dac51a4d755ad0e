from urllib.parse import urlencode

from playwright.sync_api import expect

from tasklet_container.store.search import JOBS_AT_ONCE
from tests.builtin.web.support import answering, listed, visit


def test_a_search_finds_every_match_newest_first_and_stays_live(page, web):
    queue = web.container.queue("haystack", create=True)
    needles = []
    for _ in range(3):
        needles.insert(0, queue.add({"customer": "acme"}))
        queue.add_many([{"customer": "acme2"}] * JOBS_AT_ONCE)
    visit(page, "/jobs?q=customer%3Dacme&state=queued")
    expect(page.locator("#paging")).to_have_text(
        "Searched every job that is kept. Not looked at: masked secrets."
    )
    assert listed(page.content()) == [job.id for job in needles]
    needles.pop().cancel()
    needles.insert(0, queue.add({"customer": "ACME"}))
    expect(page.locator("tbody .name .muted")).to_have_text([f"#{job.id}" for job in needles])
    web.container.request("cancel", queue="haystack")

    page.get_by_label("Tasklet name").fill("SERV")
    page.get_by_label("Search", exact=True).clear()
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Running").click()
    expect(page.locator("tbody .name")).to_contain_text(["web.serve"])
    visit(page, "/tasklets?q=NIGHT")
    expect(page.locator("tbody .name")).to_have_text(["work.nightly"])


def test_cancel_all_takes_what_is_typed_and_confirms_the_count_and_the_filter(page, web):
    later = web.container.tasklet("export").options(delay="1h")
    batch = later.submit_many([{"table": "doomed"}, {"table": "doomed"}, {"table": "spared"}])
    visit(page, f"/jobs?batch={batch.id}&tasklet=export")
    page.get_by_label("Search", exact=True).fill("doomed")
    with answering(page, accept=True) as asked:
        page.get_by_role("button", name="Cancel all").click()
        expect(page.locator("#notice")).to_have_text("Cancelling 2 jobs")
    assert asked == [
        f"Cancel 2 queued or running jobs of tasklet “export”, batch “{batch.id}” that mention “doomed”?"
    ]
    assert [job.state for job in web.container.jobs(batch=batch.id)] == ["queued", "cancelled", "cancelled"]

    actor = web.container.actor(plugin="work")
    failed, other = actor.tasklet("fail").submit().wait(), web.submit("fail").wait()
    question = web.act("retry", all=1, actor=actor.id).json
    after = actor.tasklet("fail").submit().wait()
    assert question["confirm"] == f"Retry 1 failed job of actor “{actor.id}”?"
    web.act("retry", all=1, actor=actor.id, confirmed=question["confirmed"])
    assert [job.refresh().wait().attempts for job in (failed, other, after)] == [4, 2, 2]


def test_a_search_sees_what_users_see_and_nothing_else(web):
    def found(text):
        return listed(web.page(f"/jobs?{urlencode({'q': text, 'before': end})}"))

    queue = web.container.queue("searched", create=True)
    quoted = queue.add({"title": 'The "Best" Straße', "order": {"id": 7, "paid": True}})
    large = queue.add("word " * 10_000 + "zebra")
    logged = web.submit("warn").wait()
    failed = web.submit("fail", "giraffe").wait()
    end = failed.id + 1
    for text in ('the "best" STRASSE', "id=7", "id=7 paid=true"):
        assert found(text) == [quoted.id], text
    assert found("zebra") == [large.id] and found("ValueError: giraffe") == [failed.id]
    assert found("bell")[0] == logged.id
    assert found("message") == found("outcome") == found("d=7") == found("id=7 paid=false") == []
