"""Whatever an agent does, it ends its own episode and no other."""

import asyncio
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import complexmcp as cm
from tests.agents import agent_of, scenario

FIND = ("files_find_file", {"pattern": "error.log"})


def raising(error):
    async def solve(tools):
        raise error

    return solve


def returning(value):
    async def solve(tools):
        return value

    return solve


async def exits_in_a_child_task(tools):
    await asyncio.create_task(raising(SystemExit(3))(tools))


async def loses_its_provider_in_a_task_group(tools):
    async with asyncio.TaskGroup() as group:
        group.create_task(raising(cm.InfraError("provider down"))(tools))


async def stops_the_loop(tools):
    asyncio.get_running_loop().stop()
    await asyncio.sleep(1)


async def hangs(tools):
    await asyncio.Event().wait()


async def sleeps_for_ever(tools):
    while True:
        await asyncio.sleep(500)


async def floods_in_turn(tools):
    while True:
        await tools.call(*FIND)


async def floods_at_once(tools):
    await asyncio.gather(*(tools.call(*FIND) for _ in range(100)))


async def floods_an_unknown_tool(tools):
    while True:
        await tools.call("no_such_tool")


async def spins(tools):
    while True:
        pass


async def spins_politely(tools):
    while True:
        await asyncio.sleep(0)


async def blocks_then_answers(tools):
    time.sleep(0.5)


async def waits_for_a_stuck_thread(tools):
    await asyncio.to_thread(time.sleep, 0.5)


MISBEHAVING = {
    "raises": (raising(KeyError("oops")), "agent_error"),
    "exits": (raising(SystemExit(0)), "agent_error"),
    "exits in a child task": (exits_in_a_child_task, "agent_error"),
    "is cancelled": (raising(asyncio.CancelledError()), "agent_error"),
    "raises GeneratorExit": (raising(GeneratorExit()), "agent_error"),
    "stops the loop": (stops_the_loop, "agent_error"),
    "returns a bare dict": (returning({"path": "/"}), "agent_error"),
    "answers with no JSON": (returning(cm.TaskSolution(object())), "agent_error"),
    "answers at vast length": (returning(cm.TaskSolution("x" * 2_000_000)), "agent_error"),
    "loses its provider": (raising(cm.InfraError("provider down")), "infra_error"),
    "loses it in a task group": (loses_its_provider_in_a_task_group, "infra_error"),
    "hangs": (hangs, "stalled"),
    "sleeps for ever": (sleeps_for_ever, "time_limit"),
    "floods in turn": (floods_in_turn, "call_limit"),
    "floods at once": (floods_at_once, "call_limit"),
    "floods an unknown tool": (floods_an_unknown_tool, "call_limit"),
}
OVERRUNNING = [spins, spins_politely, blocks_then_answers, waits_for_a_stuck_thread]


def run(solve, **limits):
    return cm.run(scenario("find-file", limits=limits), agent=agent_of(solve))


@pytest.fixture(scope="module")
def misbehaved():
    """The rows of one sweep in one worker, where the oracle follows each misbehaving agent."""
    agents = {}
    for name, (solve, _) in MISBEHAVING.items():
        agents |= {name: agent_of(solve), f"after {name}": "oracle"}
    limited = scenario("find-file", limits={"calls": 20, "wall_s": 20})
    return cm.sweep(limited, agents=agents, seeds=[0], workers=1).df.set_index("agent")


@pytest.mark.parametrize("name", MISBEHAVING)
def test_a_misbehaving_agent_ends_its_episode_and_the_sweep_goes_on(misbehaved, name):
    _, ended_by = MISBEHAVING[name]
    df = misbehaved.loc[[name, f"after {name}"]]
    assert list(df.ended_by) == [ended_by, "answer"]
    assert df.score[f"after {name}"] == 1
    assert df.score.isna()[name] == (ended_by == "infra_error")
    assert list(df.index[df.success.eq(True)]) == [f"after {name}"]


def test_an_agent_that_overruns_meets_the_wall_limit_and_the_sweep_goes_on():
    limited = scenario("find-file", limits={"wall_s": 0.2})
    agents = {solve.__name__: agent_of(solve) for solve in OVERRUNNING}
    df = cm.sweep(limited, agents=agents, seeds=[0, 1], workers=1).df
    endings = df.groupby("agent").ended_by.agg(list).to_dict()
    assert endings == {name: ["wall_limit"] * 2 for name in agents}
    assert cm.run(scenario("find-file"), agent="oracle").metrics.score == 1


@pytest.mark.parametrize("solve", [spins, spins_politely])
def test_a_spinning_agent_does_not_go_on_burning_a_core(solve):
    threads = []

    async def noted(tools):
        threads.append(threading.current_thread())
        await solve(tools)

    run(noted, wall_s=0.3)
    threads[0].join(10)
    assert not threads[0].is_alive()


def test_an_agent_that_swallows_every_exception_hangs_neither_the_sweep_nor_the_exit():
    program = """
import gc
import complexmcp as cm
from tests.agents import agent_of, scenario

async def solve(tools):
    while True:
        try:
            await tools.call("no_such_tool")
        except BaseException:
            pass

for seed in range(2):
    print(cm.run(scenario("find-file"), agent=agent_of(solve), seed=seed).ended_by)
    gc.collect()
"""
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=root, capture_output=True, text=True, timeout=60
    )
    assert (done.stdout.split(), done.stderr) == (["call_limit"] * 2, "")


@pytest.mark.parametrize("solve", [floods_in_turn, floods_at_once, floods_an_unknown_tool])
def test_no_call_past_the_limit_is_recorded(solve):
    assert len(run(solve, calls=7).calls) == 7


def test_an_error_keeps_its_traceback():
    error = run(raising(KeyError("oops"))).error
    assert "in solve" in error
    assert error.endswith("KeyError: 'oops'\n")


def test_a_solve_task_without_async_is_told_so():
    class Plain(cm.AgentUnderTest):
        def solve_task(self, task_description):
            return cm.TaskSolution()

    with pytest.raises(cm.ScenarioError, match="async def"):
        cm.run(scenario("find-file"), agent=lambda tools: Plain(tools))


@pytest.mark.parametrize("by", ["gave_up", "answer", "infra_error", None, ["stalled"]])
def test_an_agent_cannot_make_up_an_ending(by):
    async def solve(tools):
        raise cm.EndEpisode(by)

    episode = run(solve)
    assert episode.ended_by == "agent_error"
    assert f"unknown ending {by!r}" in episode.error


def test_a_constructor_that_raises_is_an_agent_error():
    assert cm.run(scenario("find-file"), agent=lambda tools: 1 / 0).ended_by == "agent_error"


def test_a_keyboard_interrupt_stops_the_caller_too():
    with pytest.raises(KeyboardInterrupt):
        run(raising(KeyboardInterrupt()))


def test_tasks_left_running_are_cancelled_even_if_their_tidying_up_waits():
    tidied = []

    async def linger():
        try:
            try:
                await asyncio.sleep(900)
            finally:
                await asyncio.sleep(1)
        finally:
            tidied.append(True)

    async def solve(tools):
        await asyncio.wait([asyncio.create_task(linger())], timeout=2)

    episode = run(solve)
    assert (episode.ended_by, episode.events[-1].at_s, tidied) == ("answer", 2, [True])


@pytest.mark.parametrize("patience_s", [0.05, 0.1], ids=["early", "as the reply comes"])
@pytest.mark.parametrize("linger_s", [0, 1], ids=["answers at once", "stays"])
def test_a_cancelled_write_still_takes_effect(patience_s, linger_s):
    report = scenario("weekly-report")
    write = cm.make_task(report).golden_path[-1]

    async def solve(tools):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(patience_s):
                await tools.call(write.tool, write.arguments)
        await asyncio.sleep(linger_s)

    episode = cm.run(report, agent=agent_of(solve))
    [call] = episode.calls
    assert episode.ended_by == "answer"
    assert (call.ended_s, call.gave_up_s, call.delivered) == (0.1, patience_s, False)
    assert write.arguments["title"] in [change.after.get("title") for change in call.changes]


def test_a_flood_that_never_waits_meets_the_call_limit():
    async def flood(tools):
        calls = []
        while True:
            calls.append(asyncio.create_task(tools.call("nothing")))
            await asyncio.sleep(0)

    episode = cm.run(scenario("find-file", limits={"calls": 20}), agent=agent_of(flood))
    assert (episode.ended_by, episode.metrics.calls) == ("call_limit", 20)
