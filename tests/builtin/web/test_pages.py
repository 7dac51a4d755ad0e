import re
from html import unescape
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.builtin.web.support import HOSTILE, Web, listed
from tests.support.rig import until


def test_every_link_leads_to_a_page_and_users_text_stays_text(rig):
    web = Web(rig)
    container = web.container
    rig.plugin("broken", f"raise ValueError({HOSTILE!r})")
    container.request("reload", plugin="broken")
    container.tasklet("fail").options(unique=HOSTILE).submit(HOSTILE).wait()
    container.tasklet("export").submit_many([{"table": HOSTILE}]).wait()
    container.queue(HOSTILE, create=True).add(HOSTILE, topic=HOSTILE, name=HOSTILE, note=HOSTILE)
    container.actor(HOSTILE, plugin="work", create=True).tasklet("export").call(HOSTILE)
    rig.started(web.submit("steps", HOSTILE))
    seen, waiting = {}, {"/", f"/jobs?{urlencode({'q': HOSTILE})}"}
    while waiting:
        page = seen[path] = web.page(path := waiting.pop())
        assert "<img src=x" not in page or "log.txt" in path, path
        links = {unescape(link).partition("#")[0] for link in re.findall(r'<a [^>]*href="(/[^"]*)"', page)}
        waiting |= {link for link in links if link.count("=") < 2 and "state=" not in link} - seen.keys()
    for path in ("/", "/jobs", "/queues", "/actors", "/plugins"):
        assert HOSTILE in unescape(seen[path]), path
    assert "broken.py:4" in seen["/plugins"] and "at 02:30 every day" in seen["/tasklets"]


def test_each_attempt_shows_its_own_log_and_traceback(web):
    job = web.submit("fail").wait()
    first, last = web.page(f"/jobs/{job.id}?attempt=1"), web.page(f"/jobs/{job.id}")
    assert "attempt 1 boom" in first and "attempt 2 boom" not in first and "attempt 2 boom" in last
    assert "raise ValueError(text)" in first
    assert web.get(f"/jobs/{job.id}/log?attempt=1").json["done"]


def test_secrets_are_masked_and_cannot_be_searched_for(web):
    job = web.submit("login", password="hunter2-pw").wait()
    for path in (f"/jobs/{job.id}", f"/jobs/{job.id}/log.txt", "/jobs", "/tasklets/default/work.export"):
        assert not re.search("hunter2-pw|issued-token-1|default-key-1", web.page(path)), path
    assert listed(web.page("/jobs?q=hunter2")) == listed(web.page("/jobs?q=issued-token")) == []
    assert re.search('name="arg.pin"[^>]* type="password"', web.page("/tasklets/default/work.typed"))
    refused = web.act("run", profile="default", tasklet="export", **{"arg.api_key": "typed-key-1"})
    assert refused.status == 400 and "typed-key-1" not in refused.text


def test_jobs_are_filtered_searched_and_paged(web):
    batch = web.container.tasklet("export").submit_many([{"table": f"paged-{n}"} for n in range(60)]).wait()
    first = web.page(f"/jobs?batch={batch.id}&state=succeeded")
    older = web.page(unescape(re.search(r'id="older" href="([^"]+)"', first)[1]))
    assert listed(first) + listed(older) == list(range(batch.id + 60, batch.id, -1))
    assert listed(web.page("/jobs?q=PAGED-59&tasklet=work.ex*")) == [batch.id + 60]
    assert listed(web.page(f"/jobs?batch={batch.id}&state=failed")) == []


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/jobs/99999999", 404, "There is no job 99999999"),
        ("/jobs/" + "9" * 30, 400, "whole number"),
        ("/jobs/1?attempt=9", 404, "no attempt 9"),
        ("/jobs?before=x", 400, "before must be a whole number"),
        ("/jobs?state=lost", 400, "state must be one of"),
        ("/jobs?profile=defualt", 404, "did you mean 'default'"),
        ("/tasklets/default/work.exprot", 404, "did you mean 'work.export'"),
        ("/?span=1y", 400, "span must be one of"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(web, path, status, cause):
    answer = web.get(path, Accept="text/html")
    assert answer.status == status and cause in unescape(answer.text)


def test_run_now_takes_every_kind_of_parameter(web):
    def run(form):
        answer = web.act("run", profile="default", tasklet="anything", **form)
        return web.container.job(int(answer.json["next"].removeprefix("/jobs/")))

    assert run({}).result() == [None, [], {}]
    assert run({"arg.limit": "2", "arg.names": "a, b", "arg.more": '{"x": 1}'}).result() == [
        2,
        ["a", "b"],
        {"x": 1},
    ]
    assert "delay" in run({"delay": "1h"}).waiting_for
    refused = web.act("run", profile="default", tasklet="anything", delay="soon", **{"arg.more": "x"})
    assert refused.status == 400 and "more must be a JSON object" in refused.text and "soon" in refused.text


def test_bulk_actions_touch_only_what_was_chosen(web):
    later = web.container.tasklet("export").options(delay="1h")
    outside, batch = later.submit("t"), later.submit_many([{"table": "t"}] * 3)
    assert web.post("/actions/cancel", {}).status == 400
    web.post("/actions/cancel", {"all": 1, "batch": batch.id, "confirmed": batch.id + 4})
    web.post("/actions/retry", {"id": [batch.id + 1]})
    web.post("/actions/delete", {"id": [batch.id + 2]})
    web.container.job(batch.id + 1).wait()
    assert [job.state for job in web.container.jobs(batch=batch.id)] == ["cancelled", "succeeded"]
    assert outside.refresh().state == "queued"


def test_tasklets_queues_jobs_actors_and_plugins_can_be_steered(web):
    container = web.container
    queue = container.queue("steered", create=True)
    job, actor = queue.add(1), container.actor(plugin="work")
    for verb, expected in (("suspend", True), ("resume", False)):
        web.post(f"/actions/{verb}-tasklet", {"profile": "default", "tasklet": "work.nightly"})
        web.post(f"/actions/{verb}-queue", {"name": "steered"})
        web.post(f"/actions/{verb}-job", {"id": job.id})
        tasklet = container.request("info", tasklet="nightly")
        assert [tasklet["suspended"], queue.suspended, job.refresh().suspended] == [expected] * 3
    web.post("/actions/stop-actor", {"actor": actor.id})
    until(lambda: not actor.alive)
    before = web.rig.plugin_status("work")["loaded_at"]
    web.post("/actions/reload", {"profile": "default", "plugin": "work"})
    assert web.rig.plugin_status("work")["loaded_at"] > before


def test_metrics_count_runs_durations_depth_lateness_and_last_success(web):
    def figures():
        families = text_string_to_metric_families(web.page("/metrics"))
        return {
            (s.name, *filter(None, sorted(s.labels.values()))): s.value for f in families for s in f.samples
        }

    failures = ("tasklets_runs_total", "default", "failed", "work.fail")
    before = figures().get(failures, 0)
    web.submit("fail").wait()
    web.container.queue("measured", create=True).add(1)
    web.container.tasklet("export").schedule("50ms", kwargs={"table": "t"}, times=1)
    until(lambda: ("tasklets_schedule_lateness_seconds", "default", "work.export") in figures())
    after = figures()
    assert (
        after[failures] == before + 2 == after["tasklets_run_duration_seconds_count", "default", "work.fail"]
    )
    assert after["tasklets_queue_depth", "measured"] == 1
    assert ("tasklets_last_success_timestamp_seconds", "default", "work.export") in after
    assert ("tasklets_last_success_timestamp_seconds", "default", "work.fail") not in after
    assert int(re.search(r'class="key failed">(\d+) failed', web.page("/"))[1]) >= 2
