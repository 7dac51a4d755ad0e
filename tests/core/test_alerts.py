"""How many messages a receiver gets, and that it always ends up knowing the truth."""

import random

import pytest
from msgspec.structs import replace

from tasklet_container.core.alerts import BURST, SETTLES, THEN_EVERY, Ledger, compose
from tasklet_container.model.problems import Problem


class World:
    def __init__(self):
        self.now, self.problems, self.ledger, self.messages = 1000.0, {}, Ledger(0), []

    def set(self, name, is_open):
        known = self.problems.get(name) or Problem("failing", "default", name, "broke")
        if is_open and not known.is_open:
            known = replace(known, since=self.now, openings=known.openings + 1)
        self.problems[name] = replace(known, is_open=is_open)

    def wait(self, seconds, arrives=True):
        """As a container does, it asks again only when the ledger has said to."""
        end = self.now + seconds
        while True:
            news, again_at = self.ledger.take_news(self.problems.values(), self.now)
            if news:
                self.ledger.record(news, arrives, self.now)
                self.messages += [news] * arrives
            elif again_at > end:
                self.now = end
                return
            else:
                assert again_at > self.now
                self.now = again_at


def test_a_flood_makes_a_few_summaries():
    world = World()
    for n in range(500):
        world.set(f"t{n}", True), world.wait(1)
    world.wait(THEN_EVERY)
    assert len(world.messages) == BURST + 2 and sum(map(len, world.messages)) == 500
    title, body = compose(world.messages[-2], {})
    assert title == "295 problems opened" and body.endswith("And 275 more. See: tasklets problems")


def test_a_problem_that_comes_and_goes_all_day_makes_six_messages_and_delays_no_other():
    world = World()
    for turn in range(24 * 6):
        world.set("busy", turn % 2 == 0), world.wait(600)
    assert len(world.messages) == 5 and "comes and goes" in compose(world.messages[-1], {})[1]
    world.set("backup", True), world.wait(0), world.wait(SETTLES)
    assert [compose(news, {})[0] for news in world.messages[5:]] == [
        "Problem (failing): default/backup",
        "Resolved (failing): default/busy",
    ]


def test_what_came_and_went_while_the_receiver_was_down_is_still_told():
    world = World()
    world.set("backup", True), world.wait(3600, arrives=False)
    world.set("backup", False), world.wait(600)
    assert [compose(news, {})[0] for news in world.messages] == [
        "Brief problem, now resolved (failing): default/backup"
    ]
    assert Ledger(began=world.now).take_news(world.problems.values(), world.now)[0] == []


@pytest.mark.parametrize("seed", range(20))
def test_the_last_word_on_each_problem_is_true(seed):
    world, chance = World(), random.Random(seed)
    for _ in range(200):
        world.set(chance.choice("abcdef"), chance.random() < 0.5)
        world.wait(chance.choice([0, 1, 60, 3600, 86400]), arrives=chance.random() < 0.7)
    world.wait(SETTLES + 2 * THEN_EVERY)
    heard = {each.problem.subject: each.told.is_open for news in world.messages for each in news}
    assert heard == {name: each.is_open for name, each in world.problems.items() if each.openings}
