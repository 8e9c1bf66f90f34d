import json
import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

import complexmcp as cm
from complexmcp.baselines.oracle import Oracle
from complexmcp.baselines.scripted import Scripted, read_status, read_wait_s
from complexmcp.faults.quirks import Format, Preference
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
        name, usual = step.tool, dict(arguments)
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
                    name, arguments = step.fallbacks[0], dict(usual)
                await self.tools.call("clock_wait", {"seconds": read_wait_s(result) or 5})


class Dawdler(Oracle):
    """Runs into no quirk, but waits long before every call."""

    async def run_step(self, step):
        await self.pause(10)
        await super().run_step(step)

    run_steps = Scripted.run_steps


@pytest.mark.parametrize("episode", [0, 1, 3, 7])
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


@pytest.mark.parametrize("kind", QUIRKS)
def test_a_quirk_alone_is_met_exactly_when_it_is_at_stake(kind):
    steady = {"latency": {"min_ms": 1025, "max_ms": 1025}}  # The mean, which `at_stake` assumes.
    for episode in range(4):
        played = play(Newcomer, 0, episode, steady, quirks=[kind], coincidences=0)
        (quirk,) = played.task.campaign.quirks
        hits = [call for call in played.calls if call.fault == f"quirk_{kind}"]
        assert played.metrics.success
        assert played.metrics.quirk_hits == played.review.verdicts.count("redundant") - sum(
            call.tool == "user_ask" for call in played.calls
        )
        assert bool(hits) == quirk.at_stake or (kind == "unreliable" and not hits)
        assert all(f"It is now t={call.ended_s:.1f} s." in call.text for call in hits)
        assert not any(call.changes for call in hits)


def test_time_beyond_the_allowance_scales_the_quality():
    played = play(Dawdler)
    share = played.task.campaign.allowed_s / played.metrics.sim_time_s
    assert played.metrics.score == pytest.approx(0.25 + 0.75 * share)


def test_every_quirk_changes_once_and_a_preference_is_said_at_its_start_only():
    tasks = [play(Oracle, episode=episode, changes=1).task for episode in range(8)]
    for facts in zip(*(task.campaign.quirks for task in tasks), strict=True):
        changed = facts[-1].since
        assert 4 <= changed <= 6
        assert facts[0].text != facts[-1].text
        assert [it.text for it in facts] == [facts[0].text] * changed + [facts[-1].text] * (
            8 - changed
        )
        if facts[0].kind == "preference":
            said = [it.campaign.episode for it in tasks if "to start with" in it.description]
            assert said == [0, changed]


def test_a_coincidence_is_excused_and_is_no_hit():
    played = play(Oracle, coincidences=1)
    judged = zip(played.calls, played.review.verdicts, strict=True)
    assert [verdict for call, verdict in judged if call.fault == "coincidence"] == ["excused"]
    assert (played.metrics.score, played.metrics.quirk_hits) == (1, 0)


def test_quirks_change_no_tools_spec():
    def list_specs(**campaign):
        class Reader(cm.AgentUnderTest):
            async def solve_task(self, task_description):
                specs.update({spec.name: spec for spec in self.tools.list_tools()})
                return cm.TaskSolution(status="blocked")

        specs = {}
        play(Reader, scenario={"tools": 200}, **campaign)
        return specs

    with_quirks, without = list_specs(), list_specs(quirks=[])
    assert with_quirks.keys() >= {*play(Oracle).task.tools}
    shared = with_quirks.keys() & without.keys()
    assert shared >= {*play(Oracle, quirks=[]).task.tools}
    assert all(with_quirks[name] == without[name] for name in shared)


def test_a_wait_tells_the_time_in_a_campaign():
    class Waiter(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            await self.tools.call("clock_wait", {"seconds": 2})
            return cm.TaskSolution((await self.tools.call("clock_wait", {"seconds": 3})).data)

    assert play(Waiter).solution.answer == {"waited_s": 3, "now_s": 5}


def test_an_id_takes_the_odd_form_whichever_it_had():
    quirk = Format(kind="q", tools=("t",), server="s", argument="a_id", form="in lower case")
    assert quirk.adapt("t", {"a_id": "EMP_12", "b_id": "EMP-3"}) == {
        "a_id": "emp-12",
        "b_id": "EMP-3",
    }
    assert quirk.adapt("t", {"a_id": "al@example.com"}) == {"a_id": "al@example.com"}


def test_a_text_that_the_task_dictates_is_saved_without_the_tag():
    tasks = (play(Oracle, episode=episode, quirks=[]).task for episode in range(12))
    task, step = next((it, step) for it in tasks for step in it.steps if "text" in step.request)
    quirk = Preference(kind="q", tools=(step.tool,), fields=((step.tool, "text"),), tag="FYI:")
    assert quirk.for_task(task).dictated == ()
    quirk = quirk.for_task(replace(task, free_texts={}))
    sent = quirk.adapt(step.tool, step.request)
    call = SimpleNamespace(
        tool=SimpleNamespace(plain_name=step.tool),
        arguments=dict(sent),
        record=SimpleNamespace(request=dict(sent)),
    )
    quirk.before_call(call, None, None)
    assert sent != step.request == call.arguments == call.record.request


@pytest.mark.parametrize(
    "scenario",
    [
        {"faults": [{"kind": kind, "rate": 0.3} for kind in ("unavailable", "lost_reply")]},
        {"twin_labels": False, "twin_share": 0.3},
        {"tasks": ["customer-followup", "order-status"]},
    ],
)
@pytest.mark.filterwarnings("ignore:campaign.quirks")
def test_the_oracle_scores_1_beside_faults_on_systems_and_on_recipes(scenario):
    played = play(Oracle, episode=1, scenario=scenario)
    assert any(quirk.at_stake for quirk in played.task.campaign.quirks)
    assert (played.metrics.score, played.metrics.quirk_hits) == (1, 0)


def test_an_episode_with_quirks_replays_and_shrinks_to_its_own_faults():
    class IgnoresErrors(Scripted):
        async def fetch(self, step, arguments):
            await self.tools.call(step.tool, arguments)
            return json.loads(step.reply_json)

    played = play(Newcomer, episode=1, coincidences=1)
    assert cm.replay(played).digest == played.digest
    faults = [{"kind": "slow", "rate": 0.5}]
    failed = play(IgnoresErrors, episode=1, scenario={"faults": faults})
    shrunk = cm.shrink(failed, agent=IgnoresErrors)
    assert shrunk.faults == ()
    assert cm.run(shrunk, agent=IgnoresErrors).metrics.quirk_hits > 0


def test_a_task_that_can_have_no_quirks_says_so():
    written = {"tasks": [{"prompt": "Say 1.", "answer": {"n": 1}}], "campaign": {}}
    with pytest.warns(UserWarning, match="only recipes and generated tasks"):
        played = cm.run(written, agent="idle")
    assert (played.task.campaign.quirks, played.task.campaign.allowed_s) == ((), 0)
