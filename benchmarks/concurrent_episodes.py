"""This benchmark times 200 episodes at once, on a mock model that takes a real second a turn.

Run `python benchmarks/concurrent_episodes.py [WORKERS]`. By default there is a worker for each
core, and 0 keeps the sweep in this process. The ideal is the time for which the longest episode
waits on its model. Each sweep has new seeds, and includes making their tasks, scoring and storing.
The first also loads the catalogue and starts the workers. It needs the `llm` extra and psutil.
"""

import asyncio
import json
import sys
import time
from dataclasses import dataclass
from multiprocessing import get_context

import psutil
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart

import complexmcp as cm
from complexmcp import llm

SCENARIO = {"tasks": [{"generate": {"steps": 10}}]}
EPISODES = 200
SWEEPS = 3
TURN_S = 1.0


@dataclass
class SlowModel(llm.Model):
    """This model makes one call of its task's golden path in each turn, and then answers."""

    scripts: dict[str, str]
    name = "slow"

    async def reply(self, messages, tools=()):
        await asyncio.to_thread(time.sleep, TURN_S)  # `asyncio.sleep` would be simulated.
        calls, answer = json.loads(self.scripts[messages[1].parts[0].content])
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        part = ToolCallPart(*calls[turn]) if turn < len(calls) else TextPart(json.dumps(answer))
        return llm.Reply(ModelResponse([part]), 0, 0, cost_usd=None, first_token_s=TURN_S)


def write_scripts():
    """Return the golden path's calls and its answer, as JSON, by the prompt of each task."""
    scripts = {}
    for seed in range(SWEEPS * EPISODES):
        episode = cm.run(SCENARIO, agent="naive", seed=seed)
        calls = [(call.tool, call.arguments_json) for call in episode.calls]
        scripts[episode.task.description] = json.dumps([calls, episode.solution.answer])
    return scripts


def measure_cpu_s():
    """Return the CPU time of this process and of its workers, which outlive a sweep."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def main(workers):
    with get_context("spawn").Pool(1) as elsewhere:  # So that the sweep finds no task in a cache.
        scripts = elsewhere.apply(write_scripts)
    agent = llm.agent(SlowModel(scripts))
    for sweep in range(SWEEPS):
        cpu_before_s, started = measure_cpu_s(), time.perf_counter()
        seeds = range(sweep * EPISODES, (sweep + 1) * EPISODES)
        options = {"workers": workers, "concurrency": EPISODES, "progress": False}
        results = cm.sweep(SCENARIO, agents=[agent], seeds=seeds, **options)
        wall_s, cpu_s = time.perf_counter() - started, measure_cpu_s() - cpu_before_s
        assert results.df.success.sum() == EPISODES, "the mock did not do every task"
        ideal_s = results.df.turns.max() * TURN_S
        print(
            f"sweep {sweep + 1}: {wall_s:.2f} s against an ideal of {ideal_s:.0f} s, "
            f"ratio {wall_s / ideal_s:.2f}, with {cpu_s:.1f} s of CPU in all processes"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else None)
