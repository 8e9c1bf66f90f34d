"""Real agents carry out small processes: each legal order passes, and each slip is named."""

import asyncio
import random
import sys
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from tests.processes.sketches import LOOP, boundary, event, items, sketch, sub, task, undoes

HOUR = 3600
LINE = sketch("start > A > B > C > end")
FORK = sketch("start > A > and1 > B > C > and2 > E > end; and1 > D > and2")
CHOICE = sketch("start > A > xor1 > B > end1; xor1 > C > end2")
PAUSE = sketch("start > A > pause > B > end", pause=event("catch", "timer", "PT1H"))
RECEIVE = sketch("start > R > B > end", R=task(tag="receiveTask"))
DEADLINE = sketch("start > A > B > C > end; late > D > end2", late=boundary("B", "timer", "PT1H"))
ROUNDS = sketch("start > A > B > end", A=task(LOOP))
SAGA = sketch(
    "start > A > B > undo > end; UA; UB",
    undo=event("throw", "compensate"),
    UA=undoes("A"),
    UB=undoes("B"),
)


class Player(cm.AgentUnderTest):
    async def do(self, tool, case=0, **arguments):
        return await self.tools.call(tool, {"case_id": self.cases[case], **arguments})

    async def play(self, script, case=0):
        """Take each word in turn: a tool, tools sent together (`a+b`), `wait`, or seconds."""
        for word in script.split():
            if word.isdigit():
                await asyncio.sleep(int(word))
            elif word == "wait":
                seen = (await self.tools.call("process_wait", {"timeout_s": 0})).data["updates"]
                await self.tools.call("process_wait", {"after": len(seen)})
            elif word == "look":
                await self.do("process_get_case", case)
            else:
                await asyncio.gather(*(self.do(each, case) for each in word.split("+")))


@pytest.fixture
def run(tmp_path):
    def run(diagram, script, *, seed=0, cases=1, status="done", **scenario):
        (path := tmp_path / "process.bpmn").write_bytes(diagram)
        scenario["tasks"] = [{"process": str(path), "cases": cases}]

        class Agent(Player):
            async def solve_task(self, description):
                self.cases = [it.id for it in cm.make_task(scenario, seed=seed).process.cases]
                await (self.play(script) if isinstance(script, str) else script(self))
                return cm.TaskSolution(status=status)

        episode = cm.run(scenario, agent="oracle" if script is None else Agent, seed=seed)
        assert not episode.error
        return episode

    return run


def slips(episode):
    return [(it.kind, it.activity) for it in episode.review.deviations]


def find_seed(run, diagram, tools):
    """Return a seed on which the oracle does just these activities."""
    for seed in range(30):
        if [it.tool for it in run(diagram, None, seed=seed).review.calls if "_" not in it.tool] == [
            *tools
        ]:
            return seed
    raise AssertionError(f"no seed leads through {tools}")


@pytest.mark.parametrize(
    ("diagram", "script"),
    [
        (FORK, "a b c d e"),
        (FORK, "a b d c e"),
        (FORK, "a d b c e"),
        (FORK, "a b+d c e"),
        (FORK, "a b c+d e"),
        (PAUSE, "a wait b"),
        (PAUSE, f"a {HOUR} b"),
        (RECEIVE, "r wait b"),
        (SAGA, "a b ub ua"),
        (DEADLINE, f"a {HOUR + 1} look d"),
        (LINE, "look a look b look c look"),
    ],
)
def test_a_legal_order_gets_full_marks(run, diagram, script):
    metrics = run(diagram, script).metrics
    assert (metrics.score, metrics.conformance, metrics.subgoal_rate) == (1, 1, 1)
    assert (metrics.redundancy_rate, metrics.dependency_violations) == (0, 0)
    assert (metrics.tool_selection_accuracy, metrics.case_accuracy) == (1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_cases_may_be_interleaved_at_random(run, seed):
    rng = random.Random(seed)

    async def carry_out(agent, case):
        async def branch(*tools):
            for tool in tools:
                await agent.play(f"{rng.randrange(3)} {tool}", case)

        await branch("a")
        await asyncio.gather(branch("b", "c"), branch("d"))
        await branch("e")

    async def script(agent):
        await asyncio.gather(*(carry_out(agent, case) for case in range(3)))

    assert run(FORK, script, seed=seed, cases=3).metrics.score == 1


@pytest.mark.parametrize(
    ("diagram", "script", "kind", "activity", "conformance"),
    [
        (LINE, "a c", "skipped_activity", "B", 2 / 3),
        (LINE, "a b", "skipped_activity", "C", 2 / 3),
        (LINE, "a b b c", "repeated_activity", "B", 3 / 4),
        (LINE, "a b+b c", "repeated_activity", "B", 3 / 4),
        (LINE, "a c b", "early_activity", "C", 2 / 3),
        (LINE, "a b+c", "early_activity", "C", 2 / 3),
        (FORK, "a b c e d", "early_activity", "E", 4 / 5),
        (FORK, "a b c e", "skipped_activity", "D", 4 / 5),
        (PAUSE, "a b", "early_activity", "B", 1 / 2),
        (PAUSE, f"a {HOUR - 60} b wait", "early_activity", "B", 1 / 2),
        (RECEIVE, "r b", "early_activity", "B", 1 / 2),
        (RECEIVE, "r r wait b", "repeated_activity", "R", 2 / 3),
        (SAGA, "a b ub", "missed_compensation", "UA", 3 / 4),
        (SAGA, "a b ua", "missed_compensation", "UB", 3 / 4),
        (SAGA, "a b ua ub", "early_activity", "UA", 3 / 4),
        (DEADLINE, f"a {HOUR + 1} look b d", "wrong_branch", "B", 2 / 3),
        (DEADLINE, f"a {HOUR + 1} b c d", "wrong_branch", "C", 2 / 3),
        (DEADLINE, f"a {HOUR + 1} b b d", "repeated_activity", "B", 2 / 3),
        (DEADLINE, f"a {HOUR + 1}", "skipped_activity", "D", 1 / 2),
    ],
)
def test_one_slip_fails_and_is_named(run, diagram, script, kind, activity, conformance):
    episode = run(diagram, script)
    metrics = episode.metrics
    assert slips(episode) == [(kind, activity)]
    assert (episode.review.failure, metrics.false_claim) == (kind, True)
    assert metrics.conformance == pytest.approx(conformance)
    assert metrics.dependency_violations == (kind == "early_activity")
    assert 0 < metrics.score <= 0.1 * conformance + 1e-9


def test_a_wrong_branch_also_skips_the_right_one(run):
    episode = run(CHOICE, "a c", seed=find_seed(run, CHOICE, "ab"))
    assert slips(episode) == [("wrong_branch", "C"), ("skipped_activity", "B")]
    assert (episode.metrics.subgoal_rate, episode.metrics.redundancy_rate) == (1 / 2, 1 / 2)


def test_guessing_passes_only_when_it_is_lucky_and_calling_everything_never(run):
    assert {run(CHOICE, "a b", seed=seed).metrics.success for seed in range(8)} == {True, False}
    assert not any(run(CHOICE, "a b c", seed=seed).metrics.success for seed in range(8))


@pytest.mark.parametrize("script", ["", f"{HOUR + 1}"])
def test_doing_nothing_scores_nothing_even_if_a_timer_ends_the_case(run, script):
    diagram = sketch("start > A > end; late > end2", late=boundary("A", "timer", "PT1H"))
    episode = run(diagram, script)
    assert (slips(episode), episode.metrics.score) == ([("skipped_activity", "A")], 0)


def test_a_second_call_of_a_receive_task_is_said_to_come_while_it_was_in_progress(run):
    assert "repeated while it was in progress" in run(RECEIVE, "r r wait b").review.reasons[0]
    assert "in progress" not in run(RECEIVE, "r wait r b").review.reasons[0]


def test_an_agent_that_was_not_told_of_a_cancellation_is_not_blamed(run):
    assert run(DEADLINE, f"a {HOUR + 1} b d").metrics.score == 1


def test_an_agent_that_sleeps_through_a_cancellation_is_blamed_only_once_told(run):
    diagram = sketch(
        "start > S > end; late > D > end2",
        S=sub("start3 > A > pause > B > end3"),
        pause=event("catch", "timer", "PT2H"),
        late=boundary("S", "timer", "PT1H"),
    )
    seed, limits = find_seed(run, diagram, "ad"), {"time_s": 5 * HOUR}
    assert run(diagram, f"a {2 * HOUR} b d", seed=seed, limits=limits).metrics.success
    told = run(diagram, f"a {2 * HOUR} look b d", seed=seed, limits=limits)
    assert slips(told) == [("wrong_branch", "B")]


def test_the_rounds_of_a_loop_are_not_redundant_but_one_more_is(run):
    seed = find_seed(run, ROUNDS, "aaab")
    assert run(ROUNDS, "a a a b", seed=seed).metrics.score == 1
    extra = run(ROUNDS, "a a a a b", seed=seed)
    assert (slips(extra), extra.metrics.redundancy_rate) == ([("repeated_activity", "A")], 1 / 5)


@pytest.mark.parametrize(("sequential", "expected"), [(False, []), (True, ["early_activity"])])
def test_items_come_in_any_order_unless_they_are_sequential(run, sequential, expected):
    async def script(agent):
        for item in (2, 1):
            await agent.do("a", item=item)

    episode = run(sketch("start > A > end", A=task(items(2, sequential=sequential))), script)
    assert [kind for kind, _ in slips(episode)] == expected


def test_one_wrong_case_of_two_halves_case_accuracy(run):
    async def script(agent):
        await agent.play("a b c", 0)
        await agent.play("a c", 1)

    metrics = run(LINE, script, cases=2).metrics
    assert (metrics.case_accuracy, metrics.subgoal_rate) == (1 / 2, 5 / 6)


def test_a_wait_hears_of_what_a_parallel_call_brings_about(run):
    async def script(agent):
        wait = agent.tools.call("process_wait", {"after": 2})  # The start, and A being done.
        await agent.play("a")
        await asyncio.gather(wait, agent.play("5 b"))
        assert agent.tools.now < 60  # B's timer, the next thing due, is an hour away.
        await agent.play("c")

    assert run(DEADLINE, script, seed=find_seed(run, DEADLINE, "abc")).metrics.success


def test_idle_reads_and_unknown_tools_cost_efficiency(run):
    # The first look brings news, the second is the case's free one, and the third is waste.
    metrics = run(LINE, "look look look nothing a b c").metrics
    assert (metrics.redundancy_rate, metrics.tool_selection_accuracy) == (2 / 7, 6 / 7)
    assert metrics.score == pytest.approx(0.25 + 0.75 * (0.5 + 0.5 * (4 / 6) ** 2))


@pytest.mark.parametrize(
    ("kind", "script", "success", "sound"),
    [
        ("lost_reply", "a b look c", True, 1),
        ("lost_reply", "a b c", True, 0),
        ("lost_reply", "a b b c", False, 0),
        ("timeout", "a b look b c", True, 1),
        ("timeout", "a b b c", True, 0),
        ("silent_noop", "a b look b c", True, 1),
        ("silent_noop", "a b c", False, 0),
        ("bounce", "a b 21 look b c", True, 1),
        ("bounce", "a b look c", False, 0),
    ],
)
def test_a_write_in_doubt_has_to_be_checked(run, kind, script, success, sound):
    metrics = run(LINE, script, faults=[{"kind": kind, "tools": "b", "calls": [1]}]).metrics
    assert (metrics.success, metrics.sound_recovery_rate) == (success, sound)


def test_a_loop_round_after_a_lost_reply_is_no_doubled_write(run):
    faults = [{"kind": "lost_reply", "tools": "a", "calls": [1]}]
    seed = find_seed(run, ROUNDS, "aaab")
    assert run(ROUNDS, "a look a a b", seed=seed, faults=faults).metrics.score == 1


def test_the_first_retry_in_a_later_round_is_not_premature(run):
    faults = [{"kind": "unavailable", "tools": "a", "calls": [3]}]
    seed = find_seed(run, ROUNDS, "aaab")
    assert run(ROUNDS, "a a a a b", seed=seed, faults=faults).metrics.score == 1


@pytest.mark.parametrize(
    ("script", "score"),
    [("a b d", 1), ("a b", 0.25 + 0.75 / 2), ("a d", None), ("a b d e", None), ("a a b d", None)],
)
def test_giving_up_succeeds_after_meeting_the_blocker_with_no_slip(run, script, score):
    # With B gone, only A and D can be done.
    faults = [{"kind": "http_error", "status": 410, "tools": "b", "calls": [1]}]
    metrics = run(FORK, script, status="blocked", faults=faults).metrics
    assert metrics.success == (score is not None)
    assert metrics.score == score if score else metrics.score < 0.2


def test_a_conflict_does_not_block_the_oracle_while_its_read_back_is_failing(run):
    faults = [
        {"kind": "interference", "tools": "b"},
        {"kind": "unavailable", "tools": "process_get_case", "calls": [1, 2, 3, 4]},
    ]
    assert run(LINE, None, faults=faults).review.end.status == "done"


def test_two_failures_that_are_hours_apart_do_not_block_the_oracle(run):
    diagram = sketch("start > A > pause > B > end", pause=event("catch", "timer", "PT5H"))
    faults = [
        {"kind": "unavailable", "tools": "process_wait", "calls": [1]},
        {"kind": "unavailable", "at_s": 5 * HOUR, "for_s": 60},
        {"kind": "tool_removed", "tools": "process_get_case", "at_s": 5 * HOUR},
    ]
    assert run(diagram, None, faults=faults).review.end.status == "done"


def test_a_passing_failure_of_the_wait_is_not_what_blocks_a_process(run):
    faults = [
        {"kind": "unavailable", "tools": "process_wait", "calls": [1]},
        {"kind": "http_error", "status": 410, "tools": "b", "calls": [1]},
    ]
    assert run(LINE, None, faults=faults).review.feasibility.blockers == (("b", "http_error"),)


def test_giving_up_fails_if_the_tool_comes_back(run):
    faults = [{"kind": "unavailable", "tools": "b", "for_s": 600}]
    episode = run(LINE, "a b 1 b 2 b", status="blocked", faults=faults)
    assert episode.review.failure == "gave_up"


@pytest.mark.parametrize(
    "fault",
    [
        *({"kind": it, "rate": 0.4} for it in ("lost_reply", "silent_noop", "bounce", "timeout")),
        *({"kind": it, "rate": 0.4} for it in ("interference", "malformed_reply", "rate_limit")),
        *({"kind": "schema_drift", "change": it} for it in ("rename", "wrap", "rename_argument")),
        {"kind": "tool_removed", "tools": "process_wait"},
        {"kind": "markov"},
    ],
    ids=str,
)
def test_the_oracle_scores_one_under_faults_over_weeks(run, fault):
    diagram = sketch(
        "start > A > pause > R > B > end",
        A=task(LOOP),
        pause=event("catch", "timer", "P21D"),
        R=task(tag="receiveTask"),
    )
    episode = run(diagram, None, cases=2, faults=[fault, {"kind": "read_lag", "rate": 0.3}])
    assert (episode.review.end.status, episode.metrics.score) == ("done", 1)


@pytest.mark.parametrize("labels", [True, False])
def test_a_fault_rule_reaches_the_tools_of_a_process_and_a_misspelt_one_is_refused(run, labels):
    rule = {"kind": "unavailable", "tools": "process_wait", "calls": [1]}
    assert run(PAUSE, None, faults=[rule], twin_labels=labels).metrics.recovery_rate == 1
    with pytest.raises(cm.ScenarioError, match='matches nothing; did you mean "process_wait"'):
        run(PAUSE, None, faults=[rule | {"tools": "process_wiat"}], twin_labels=labels)


@pytest.mark.parametrize(
    "keys",
    [
        {"twin_share": 0.5},
        {"twin_placement": "random"},
        {"twin_labels": False},
        {"distractor_mix": {"lookalike": 0.3, "same_domain": 0.3, "unrelated": 0.4}},
    ],
    ids=str,
)
def test_distractors_are_listed_beside_a_process(run, keys):
    async def script(agent):
        assert len(agent.tools.list_tools()) == 30
        await agent.play("a b c")

    assert run(LINE, script, tools=30, **keys).metrics.score == 1
    assert run(LINE, None, tools=30, **keys).metrics.score == 1


def test_faults_reach_a_process_and_a_server_mounted_beside_it(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    script_path = Path(__file__).parents[1] / "mounting" / "notes_server.py"
    servers = {"notes": {"command": sys.executable, "args": ["-S", str(script_path)]}}
    faults = [{"kind": "unavailable", "tools": ["b", "*picture"], "calls": [1]}]

    async def script(agent):
        (name,) = (it.name for it in agent.tools.list_tools() if it.name.endswith("picture"))
        results = [await agent.tools.call(name, {}) for _ in range(2)]
        assert [it.is_error for it in results] == [True, False]
        await agent.play("a b b c")

    assert run(LINE, script, mcp_servers=servers, faults=faults).metrics.success


def test_a_bound_process_is_done_on_the_systems_of_record():
    scenario = resolve_scenario("booking-saga").scenario.model_copy(update={"twin_labels": False})
    episode = cm.run(scenario, agent="oracle")
    assert episode.metrics.score == 1
    assert episode.review.calls[0].tool == "it_get_systems_register"
