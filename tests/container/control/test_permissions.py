"""Every command, with every role, inside and outside the token's profiles."""

import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tasklet_container import BadToken, ContainerError, InvalidInput, NotAllowed, NotFound
from tasklet_container.container.commands.table import every_command
from tests.support.rig import Rig, until

#: A new command is refused to every token until it is entered here, beside its roles on `@command`.
EVERYONE = """
    ping commands limits whoami job jobs jobs.count runs steps log wait follow batch batch.jobs batch.results
    queues queue actor entry
"""
READING = """
    problems
    ready status container.log plugins stacks list info batches metrics counts history actors values audit
    timeline failures
"""
SUBMITTING = "submit submit_many emit trigger cancel signal queue.add queue.add_many session claim finish"
STEERING = """
    problems.dismiss rename
    retry delete hold queue.suspend queue.delete actor.stop values.set values.delete
    suspend resume schedule unschedule resize reload load unload restart schedule.change schedule.preview
"""
MAY = {
    "viewer": {*EVERYONE.split(), *READING.split()},
    "submitter": {*EVERYONE.split(), *SUBMITTING.split()},
    "operator": {*EVERYONE.split(), *READING.split(), *SUBMITTING.split(), *STEERING.split()},
}
#: These would take away what the rest of the walk needs.
LAST = ["delete", "actor.stop", "queue.delete", "unload"]
PLUGIN = """
    @run_on_trigger("{0}_hook")
    def {0}_work(password: str = "default-pin", monitor: Monitor = SUPPLIED):
        monitor.log("{0} at work")
        return {{"password": password, "by": "{0}"}}

    @run_on_queue("{0}_queue")
    def {0}_reader(job): ...

    @run_on_event("news")
    def {0}_listener(event): ...
"""


class Profile:
    """One of each thing that a profile can have. The profile's name is part of every name."""

    def __init__(self, owner, name):
        self.name, self.tasklet = name, f"{name}_plugin.{name}_work"
        work = owner.tasklet(self.tasklet, name)
        entry = work.options(unique=f"{name}_key").enqueue("hunter2-hunter2")
        job, self.entry = entry.job(30), entry.id
        batch = work.submit_many([{"password": "hunter2-hunter2"}])
        waiting = work.options(delay="1h").submit()
        job.wait(), batch.wait(), owner.queue(f"{name}_queue").add(f"{name}_payload").wait()
        owner.queue(f"{name}_queue").add_many([1]).wait()
        owner.actor(f"{name}_actor", plugin=f"{name}_plugin", profile=name, create=True)
        owner.request(
            "values.set", given={"password": "hunter2-hunter2"}, profile=name, plugin=f"{name}_plugin"
        )
        owner.request("resume", profile=name, tasklet=self.tasklet)
        self.job, self.batch, self.waiting = job.id, batch.id, waiting.id

    def parameters(self, method):
        """For each way in which the method can name something of this profile."""
        name, taken = self.name, {each.name: each for each in every_command()[method].parameters}
        actor, queue = f"{name}_actor", f"{name}_queue"
        ids = {"actor": actor, "trigger": f"{name}_hook", "batch": self.batch, "hold": self.waiting}
        ids["entry"] = self.entry
        naming = {
            "id": ids.get(method.partition(".")[0], self.job), "ids": [self.job], "among": [self.job],
            "batch": self.batch, "profile": name, "queue": queue, "actor": actor, "unique": f"{name}_key",
            "name": queue,
        }  # fmt: skip
        usual = naming | {
            "tasklet": self.tasklet, "items": [{}], "payloads": [1], "event": "news", "given": {"a": 1},
            "schedules": [{"when": "0 0 1 1 *"}], "pool": "on_demand", "size": 3, "session": 1, "claim": 1,
            "role": "operator", "schedule": {"when": "0 0 1 1 *"},
            "records": [], "step": [1, "sleep", "sleep", 1, "", "running", 0],
        }  # fmt: skip
        # A required parameter that is new needs a value above, unless any text will do.
        base = {key: usual.get(key, "text") for key, each in taken.items() if each.default is each.empty}
        optional = {"timeout": 0, "reveal": True, "all": True}
        optional |= {"plugin": f"{name}_plugin"} if method.startswith("values") else {}
        base |= {key: value for key, value in optional.items() if key in taken}
        return [base, *(base | {key: naming[key]} for key in taken.keys() & naming.keys() - base.keys())]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("walk")).without_built_ins()
    for name in ("shop", "hidden"):
        rig.plugin(f"{name}_plugin", PLUGIN.format(name), name)
    try:
        owner = rig.start()
        yield owner, Profile(owner, "shop"), Profile(owner, "hidden")
        assert "Traceback" not in rig.log
    finally:
        rig.close()


def caller(owner, name, role, **more):
    text = owner.request("token.create", name=name, role=role, **more)["token"]
    hash = sha256(text.encode()).hexdigest()
    return lambda method, /, **parameters: owner.request(method, as_token=hash, **parameters)


def outcome(ask, method, parameters):
    try:
        return ask(method, **parameters)
    except ContainerError as error:
        return error


def test_a_submitter_has_only_its_own_jobs_and_cannot_pass_as_another(site):
    owner, shop, _ = site
    ann, bob = (caller(owner, name, "submitter") for name in ("ann", "bob"))
    work = {"profile": "shop", "tasklet": shop.tasklet}
    disguise = {"caller": shop.job, "asked_by": "token bob", "sender": "same", "number": 1}
    anns = ann("submit", **work, options={"delay": 3600, "unique": "shared"}, **disguise)["id"]
    bobs = bob("submit", **work, options={"delay": 3600}, sender="same", number=1)["id"]
    assert anns != bobs and ann("job", id=anns)["asked_by"] == "token ann: token bob"
    assert [job["id"] for job in bob("jobs")["jobs"]] == [bobs]
    shared = bob("submit_many", **work, items=[[[], {}, {"unique": "shared"}]])["id"]
    for method, parameters in [
        *((method, {"id": anns}) for method in ("job", "log", "runs", "wait", "follow")),
        ("job", {"unique": "shared"}),
        ("cancel", {"ids": [bobs, anns]}),
        ("submit", work | {"options": {"unique": "shared"}, "wait": True}),
        ("submit", work | {"options": {"after": [anns]}}),
        ("submit_many", work | {"items": [[[], {}, {"after_finished": [anns]}]]}),
        ("batch.results", {"id": shared}),
    ]:
        assert isinstance(outcome(bob, method, parameters), NotFound), method
    assert bob("cancel", all=True)["ids"] == [bobs] and ann("cancel", ids=[anns])["count"] == 1
    assert ann("submit", **work, args=["sesame-sesame"], wait=True)["result"]["password"] == "sesame-sesame"

    ann("queue", name="open", create=True), owner.queue("open").add("letter")
    session = ann("session", name="token bob")["id"]
    assert type(outcome(bob, "claim", {"queue": "open", "session": session})).__name__ == "ClaimLost"
    claimed = ann("claim", queue="open", session=session)["job"]
    assert ann("job", id=claimed["id"])["run_by"] == "token ann: token bob"

    owner.request("token.revoke", name="ann")
    expired = caller(owner, "brief", "viewer", expires=1e-9)
    assert all(isinstance(outcome(ask, "ping", {}), BadToken) for ask in (ann, expired))
    with pytest.raises(InvalidInput, match="already"):
        caller(owner, "bob", "viewer")


def test_a_token_gets_only_its_roles_commands_and_learns_nothing_of_other_profiles(site):
    owner, shop, hidden = site

    def state_of_hidden():
        asked = ("jobs", "list", "plugins")
        found = [owner.request(method, profile="hidden") for method in asked]
        for job in found[0]["jobs"]:
            del job["waiting_for"], job["estimate"]
        values = owner.request("values", profile="hidden", plugin="hidden_plugin")
        others = owner.request("queue", name="hidden_queue"), owner.request("actor", id="hidden_actor")
        return found, values, others, owner.status("hidden")["profiles"][0]["pools"]

    before, methods = state_of_hidden(), sorted(every_command(), key=lambda each: (each in LAST, each))
    for role, allowed in MAY.items():
        ask, served = caller(owner, role, role, profiles=["shop"]), set()
        for method in methods:
            for profile in (hidden, shop):
                for parameters in profile.parameters(method):
                    answer = outcome(ask, method, parameters)
                    if method not in allowed:
                        assert isinstance(answer, NotAllowed) and "role" in str(answer), (role, method)
                        continue
                    assert not isinstance(answer, Exception) or isinstance(answer, InvalidInput), answer
                    if not isinstance(answer, NotAllowed):
                        served.add(method)
                    shown = str(answer) if isinstance(answer, Exception) else json.dumps(answer)
                    if isinstance(answer, Exception) or method == "audit":  # They repeat the request.
                        for given in sorted(map(str, parameters.values()), key=len, reverse=True):
                            shown = shown.replace(given, "")
                    assert "hidden" not in shown.replace("result_hidden", ""), (role, method, parameters)
                    if role == "viewer":
                        assert "hunter2" not in shown and "default-pin" not in shown, (method, parameters)
        assert served == allowed & set(methods)
        assert state_of_hidden() == before, role
        if role == "viewer":
            assert ask("counts") == {
                state: n + owner.request("counts", queue="open")[state]
                for state, n in owner.request("counts", profile="shop").items()
            }
            assert ask("wait", id=shop.job)["result"] == {"password": "********", "by": "shop"}
            assert isinstance(outcome(ask, "queue", {"name": "new", "create": True}), NotAllowed)
            assert isinstance(outcome(ask, "actor", {"plugin": "shop_plugin", "profile": "shop"}), NotAllowed)
            # What exists out of reach reads as what does not exist, and a near miss gets no hint.
            for method, key, there, missing in [
                ("job", "id", hidden.job, 10**9),
                ("queue", "name", "hidden_queue", "hidden_queu"),
                ("actor", "id", "hidden_actor", "hidden_acto"),
                ("status", "profile", "hidden", "hiden"),
            ]:
                told = [str(outcome(ask, method, {key: x})).replace(str(x), "") for x in (there, missing)]
                assert told[0] == told[1]


def test_followers_children_and_entries_of_other_profiles_stay_as_they_are_and_unseen(bare_rig):
    rig, code = bare_rig, """
        from tasklet_container import Flow

        @tasklet
        def fails_once():
            if not os.path.exists(flag := os.environ["TASKLETS_HOME"] + "/failed"):
                open(flag, "w").close()
                raise ValueError

        @tasklet
        def echo(password="", fail=False):
            if fail:
                raise ValueError("hidden trouble")
            return f"got {password}"

        @tasklet
        def parent(flow: Flow, password: str, monitor: Monitor = SUPPLIED):
            flow.call(echo, password)
            far = monitor.container.tasklet("echo", "hidden")
            flow.call(far, "x"), flow.map(far, [{}])
            flow.call(far.options(delay="1h"))
    """  # fmt: skip
    for name in ("shop", "hidden"):
        rig.plugin("work", code, name)
    rig.plugin("broken", 'raise OSError("no answer from postgres://app:" + "hunter2-hunter2@db/app")', "shop")
    owner = rig.start()
    ask, look = (caller(owner, role, role, profiles=["shop"]) for role in ("operator", "viewer"))
    near, far = owner.tasklet("echo", "shop"), owner.tasklet("echo", "hidden")

    def states(*ids):
        return [owner.request("job", id=id)["state"] for id in ids]

    cause = owner.tasklet("fails_once", "shop").submit()
    own, foreign = (each.options(after=[cause]).submit() for each in (near, far))
    behind_foreign = near.options(after=[foreign]).submit()
    behind_foreign.wait()
    assert ask("retry", ids=[cause.id], followers=True)["ids"] == [cause.id, own.id]
    assert states(foreign.id, behind_foreign.id) == ["cancelled", "cancelled"]

    flow = owner.tasklet("parent", "shop").submit(password="hunter2-hunter2").id
    until(lambda: len(owner.request("steps", id=flow)) == 4)
    child = owner.request("steps", id=flow)[3]["job"]
    owner.job(child).cancel(), owner.job(flow).wait()
    steps = look("steps", id=flow)
    assert [step["result"] for step in steps] == ["got ********", "********", "********", None]
    assert [bool(step["job"] or step["batch"]) for step in steps] == [True, False, False, False]
    assert "not within reach" in steps[3]["error"]["message"]
    ask("retry", ids=[flow]), owner.job(flow).wait()
    assert states(child, flow) == ["cancelled", "failed"]
    for method in ("status", "timeline", "problems", "jobs"):
        assert "hunter2" not in json.dumps(look(method, profile="shop")), method

    # Neither an entry that has become a job, nor one that waits, can be told from one that never was.
    waiting = [owner.tasklet("work.unknown", name).enqueue("x").id for name in ("shop", "hidden")]
    (taken := far.enqueue()).job(30)
    until(lambda: len(owner.request("status")["inbox"]) == 2)
    submitter = caller(owner, "app", "submitter")
    assert ask("entry", id=waiting[0], timeout=0)["arguments"] == [["x"], {}]
    for asker, id in [(ask, taken.id), (ask, waiting[1]), (submitter, waiting[0])]:
        assert str(outcome(asker, "entry", {"id": id, "timeout": 0})).startswith("There is no entry")


def test_the_audit_trail_files_each_change_under_the_profile_that_it_touched(bare_rig):
    rig = bare_rig
    for name in ("default", "hidden"):
        rig.plugin("work", PLUGIN.format(name), name)
    owner = rig.start()
    look = caller(owner, "look", "viewer", profiles=["default"])
    mine, theirs = (
        owner.tasklet(f"{name}_work", name).options(delay="1h").submit().id for name in ("default", "hidden")
    )
    owner.request("hold", id=mine)
    owner.request("cancel", ids=[theirs, mine], profile="default")
    owner.request("delete", ids=[mine])
    assert isinstance(outcome(owner.request, "delete", {"ids": [mine]}), NotFound)
    owner.request("queue.suspend", name="default_queue")
    owner.request("actor", id="spy", plugin="work", profile="hidden", create=True)
    owner.request("values.set", given={"a": 1}, actor="spy")
    rig.profile("pools: [")
    assert all(isinstance(outcome(owner.request, method, {}), InvalidInput) for method in ("reload", "load"))
    rig.profile("")
    source = str(rig.write("extra.py", "from tasklet_container import tasklet\n@tasklet\ndef more(): ..."))
    assert rig.run("tasklets", "install", source).returncode == 0
    assert [(each["action"], each["parameters"]) for each in reversed(look("audit"))] == [
        ("hold", {"id": mine}),
        ("cancel", {"ids": [mine]}),
        ("delete", {"ids": [mine]}),
        ("queue.suspend", {"name": "default_queue"}),
        ("reload", {}),
        ("load", {}),
        ("install", {"plugins": ["extra"], "source": source}),
    ]
    assert [each["action"] for each in owner.request("audit")].count("delete") == 1
    hidden = [each["action"] for each in owner.request("audit") if each["profile"] == "hidden"]
    assert hidden == ["values.set", "actor", "cancel"]

    rig.run("tasklets", "store", "backup", file := str(rig.home / "jobs.backup"))
    rig.stop()
    rig.run("tasklets", "store", "restore", file, "--force")
    with closing(sqlite3.connect(rig.home / ".tasklets/store.db")) as db:
        assert db.execute("SELECT action FROM audit ORDER BY id DESC").fetchone() == ("restore",)
