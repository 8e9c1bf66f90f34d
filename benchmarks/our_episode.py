"""This benchmark runs our scored episodes, on generated 10-step tasks with 30 tools and faults."""

import asyncio
from dataclasses import replace
from itertools import count, cycle
from types import SimpleNamespace

from worker import serve

FAULTS = [{"kind": "unavailable", "rate": 0.1}, {"kind": "rate_limit", "rate": 0.1}]
SCENARIO = {"tasks": [{"generate": {"steps": 10}}], "tools": 30, "faults": FAULTS}
REPEATED_SEEDS = range(20)


def load():
    """Import the package. Every other import of it is late, so that this one bears the cost."""
    import complexmcp  # noqa: F401


def agent_of(solve):
    return lambda tools: SimpleNamespace(solve_task=lambda _description: solve(tools))


def script_for(scenario, seed, calls=None):
    """Return an agent that has its calls ready, like ARE's. It waits before each retry."""
    import complexmcp as cm

    task = cm.make_task(scenario, seed=seed)
    steps = [(step.tool, step.arguments) for step in task.golden_path]
    answer = cm.TaskSolution(task.expected_answer)

    async def solve(tools):
        for name, arguments in steps:
            while (result := await tools.call(name, arguments)).is_error:
                await asyncio.sleep(result.retry_after_s or 1)
        return answer

    async def repeat(tools):
        for number in range(calls):
            await tools.call(*steps[number % len(steps)])
        return answer

    return agent_of(repeat if calls else solve)


def jobs():
    import complexmcp as cm

    scenario = cm.Scenario(**SCENARIO)
    unlimited = cm.Scenario(**SCENARIO, limits={"calls": 10_000, "time_s": 100_000})

    def solved(agent, seed, tools=None):
        assert cm.run(scenario, agent=agent, seed=seed, tools=tools).metrics.score == 1

    def over_repeated_seeds(run):
        seeds = cycle(REPEATED_SEEDS)
        return lambda: run(next(seeds))

    def repeat_reads(read):
        async def solve(tools):
            for _ in range(10):
                read(tools)
            return cm.TaskSolution()

        return lambda: cm.run(scenario, agent=agent_of(solve), tools=1000)

    def repeat_calls(calls):
        agent = script_for(unlimited, 0, calls)
        return lambda: cm.run(unlimited, agent=agent).metrics.score

    solved(script_for(scenario, 0), 0)
    yield
    run_handlers, run_ready = make_lower_bounds(scenario)
    scripts = [script_for(scenario, seed) for seed in REPEATED_SEEDS]
    seeds = count(len(scripts))
    yield {
        "script, repeated seed": over_repeated_seeds(lambda seed: solved(scripts[seed], seed)),
        "oracle, repeated seed": over_repeated_seeds(lambda seed: solved("oracle", seed)),
        "script, new seed": lambda: solved(script_for(scenario, seed := next(seeds)), seed),
        "oracle, new seed": lambda: solved("oracle", next(seeds)),
        "handlers, repeated seed": over_repeated_seeds(run_handlers),
        "ready task, new seed": over_repeated_seeds(lambda seed: run_ready(scripts[seed], seed)),
        "script, 1,000 tools": over_repeated_seeds(lambda seed: solved(scripts[seed], seed, 1000)),
        "10 listings of 1,000": repeat_reads(lambda tools: tools.list_tools()),
        "10 searches of 1,000": repeat_reads(
            lambda tools: tools.search("status of a customer's order")
        ),
        "50 calls": repeat_calls(50),
        "5,000 calls": repeat_calls(5000),
        "bare clock": bare_clock,
    }


def make_lower_bounds(scenario):
    """Return two parts of an episode that no cache of tasks could save."""
    from complexmcp.api.resolve import resolve_scenario
    from complexmcp.runner.runner import EpisodeRunner
    from complexmcp.scoring.review import Review
    from complexmcp.world.state import World
    from complexmcp.world.tables import InitialState

    compiled = resolve_scenario(scenario)
    configs = [compiled.config(seed, scenario.tools) for seed in REPEATED_SEEDS]
    references = [compiled.reference(seed) for seed in REPEATED_SEEDS]

    def run_handlers(seed):
        """Validate and run the golden calls, with no agent, clock, faults, trace or score."""
        config = configs[seed]
        world = World(config.seeded)
        for step in config.task.steps:
            tool = config.selection[step.tool]
            tool.run(world, tool.validate(step.arguments_json))

    def run_ready(agent, seed):
        """Run and score an episode on a new world, as if its task had cost nothing to make."""
        config = replace(configs[seed], seeded=InitialState(seed))
        review = Review(
            config.task, EpisodeRunner(config, agent, 60).run().events, references[seed]
        )
        assert review.scorer.score(review) == 1

    return run_handlers, run_ready


def bare_clock():
    """Sleep ten times on our event loop with no tools, trace or score, as a lower bound."""
    from complexmcp.sim.clock import Clock, VirtualLoop

    async def sleep():
        for _ in range(10):
            await asyncio.sleep(1)

    loop = VirtualLoop(Clock(), 3600, bool, print)
    loop.run_until_complete(sleep())
    loop.close()


if __name__ == "__main__":
    serve(load, jobs)
