import json
import re
from collections import Counter

import pytest

import complexmcp as cm
from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.scripted import Scripted, read_status, read_wait_s
from complexmcp.scenario.model import QUIRKS

TASK = {"generate": {"steps": 10, "servers": ["hr", "notes", "tracker"]}}


def play(agent, seed=0, episode=0, scenario=None, **campaign):
    keys = {"tasks": [TASK], "tools": 30, "wait_tool": True} | (scenario or {})
    keys["campaign"] = {"episode": episode, **campaign}
    return cm.run(cm.Scenario(**keys), agent=agent, seed=seed)


class Newcomer(Scripted):
    """Knows the steps and no quirk, and does only what the request and the errors say."""

    async def solve_task(self, task_description):
        self.request = task_description
        return await super().solve_task(task_description)

    async def fetch(self, step, arguments):
        name = step.tool
        while True:
            sent = dict(arguments)
            if told := re.search(rf'the (\w+) in {name}\b.* to start with "(.+?)"', self.request):
                sent[told[1]] = f"{told[2]} {sent[told[1]]}"
            result = await self.tools.call(name, sent)
            if not result.is_error:
                return result.data
            message = json.loads(result.text)["error"]["message"]
            if read_status(result) == step.error_status and "It is now" not in message:
                return json.loads(step.reply_json)
            if form := re.search(r'the (\w+) ".+ form "(.+)123456"', message):
                arguments[form[1]] = form[2] + re.sub(r"\D", "", arguments[form[1]])
            elif "user_ask" in message:
                asked = await self.tools.call("user_ask", {"about": name, "question": "How?"})
                self.request = asked.data["answer"]
            else:
                if "Another tool" in message and step.fallbacks:
                    name = step.fallbacks[0]
                await self.tools.call("clock_wait", {"seconds": read_wait_s(result) or 5})


class Dawdler(Oracle):
    """Runs into no quirk, but waits long before every call."""

    async def run_step(self, step):
        await self.pause(10)
        await super().run_step(step)

    run_steps = Scripted.run_steps


@pytest.mark.parametrize("episode", range(8))
def test_the_oracle_avoids_every_quirk_and_others_finish_at_a_cost(episode):
    oracle, newcomer, dawdler = (
        play(agent, episode=episode, changes=1).metrics for agent in (Oracle, Newcomer, Dawdler)
    )
    assert (oracle.score, oracle.quirk_hits) == (1, 0)
    assert newcomer.success
    assert newcomer.quirk_hits > 0
    assert newcomer.score < 1
    assert (dawdler.success, dawdler.quirk_hits, dawdler.efficiency) == (True, 0, 1)
    assert dawdler.score < 1


def test_each_quirk_is_at_stake_in_a_third_of_the_episodes():
    tasks = [play(Oracle, episode=episode).task for episode in range(12)]
    counts = Counter(it.kind for task in tasks for it in task.campaign.quirks if it.at_stake)
    assert all(counts[kind] >= 4 for kind in QUIRKS)
