"""Secrets keep their type and their mask on the way through a flow."""

from tests.support.sandboxes import sandbox_of  # noqa: F401

# ruff: noqa: F811

TYPED = """
    from dataclasses import dataclass
    from pydantic import BaseModel, SecretStr
    from tasklet_container import Secret

    class Card(BaseModel):
        number: SecretStr

    @dataclass
    class Login:
        pin: Secret

    def text() -> str: return Secret("secret-one")
    def card() -> Card: return Card(number="secret-two")
    def login() -> Login: return Login(Secret("secret-three"))
    def members() -> dict: return {"session": Secret("secret-four")}

    seen = []

    @tasklet
    def use(value: str): ...

    @tasklet
    def order(flow: Flow):
        found = [flow.step(each) for each in (text, card, login, members)]
        seen.append([found[0], found[1].number.get_secret_value(), found[2].pin, found[3]["session"]])
        flow.call(use, found[0])
        print(*seen[-1])
"""


def test_a_steps_annotated_result_can_hold_secrets(sandbox_of):
    box = sandbox_of(TYPED)
    (job := box.submit("order")).result()
    assert box.module.seen == [["secret-one", "secret-two", "secret-three", "secret-four"]] * 2
    assert job.log() == "******** ******** ******** ********\n"
    assert "secret-" not in repr(job.steps())
    assert job.steps()[-1].job and box.request("job", id=job.steps()[-1].job)["arguments"] == {
        "value": "********"
    }


NAMED = """
    from tasklet_container import Secret

    def log_in(): return {"token": "of-a-step"}

    @tasklet
    def issue(): return {"api_key": "of-a-child"}

    @tasklet(isolated=True)
    def order(flow: Flow):
        found = [flow.step(log_in)["token"], flow.call(issue)["api_key"], Secret("of-its-own")]
        print(*found)
        raise OSError(" ".join(found))
"""


def test_an_isolated_flow_masks_the_secrets_that_it_makes_or_is_handed(bare_rig):
    bare_rig.plugin("shop", NAMED)
    job = bare_rig.start().tasklet("order").submit().wait()
    assert job.error.message == "******** ******** ********"
    assert job.log().startswith("******** ******** ********\n") and "of-its" not in bare_rig.log


CAUGHT = """
    from tasklet_container import Secret

    def log_in():
        raise KeyError(f"refused {Secret('made-' + 'inside')}")

    @tasklet
    def order(flow: Flow):
        try:
            flow.step(log_in)
        except KeyError as error:
            flow.sleep("1m")
            print(error)
            raise
"""


def test_a_caught_error_is_still_masked_when_a_replay_raises_it(sandbox_of):
    box = sandbox_of(CAUGHT)
    job = box.submit("order")
    box.advance("1m")
    assert job.refresh().error.message == "'refused ********'"
    assert job.log().startswith("'refused ********'\n") and "made-inside" not in job.log()
