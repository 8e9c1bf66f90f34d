"""This benchmark watches memory, threads, descriptors and digests over a long run.

`python benchmarks/soak.py [EPISODES]` runs a million short episodes. With `--every-kind`, it runs
6,000 of jobs, processes, images, campaigns and custom tasks instead. About one episode in twenty is
run twice. It needs psutil.
"""

import argparse
import sys
import threading

import psutil
from custom_task import Caller, stock

import complexmcp as cm

FAULTS = [
    *({"kind": kind, "rate": 0.1} for kind in ("unavailable", "rate_limit", "lost_reply")),
    *({"kind": kind, "rate": 0.05} for kind in ("schema_drift", "stale_read", "interference")),
]
TASKS = ["order-status", "restock", *({"generate": {"steps": steps}} for steps in (1, 2, 3))]
SCENARIO = cm.Scenario(tasks=TASKS, tools=30, faults=FAULTS, limits={"calls": 12})
AGENTS = ("naive", "oracle", "naive", "hasty", "idle", "naive", "idle")
EPISODES_A_SEED = 49
RERUN_EVERY = 19


class Looker(cm.AgentUnderTest):
    """This agent calls every tool that takes no argument, and has any images drawn."""

    async def solve_task(self, task_description):
        for spec in self.tools.list_tools():
            if spec.read_only and not spec.input_schema.get("required"):
                assert (await self.tools.call(spec.name, {})).content
        return cm.TaskSolution()


KINDS = [
    *((name, "oracle") for name in ("frontier", "processes", "order-to-cash", "no-giveaways")),
    *((name, "oracle") for name in ("vision", "gui", "robot")),
    ("gui", Looker),
    ("false-replies", "backoff"),
    ("outsiders", "backoff"),
    ("learning", "learner"),
    ({"tasks": [stock], "faults": {"kind": "lost_reply", "rate": 0.3}}, Caller),
]


def run_short(number):
    return cm.run(SCENARIO, agent=AGENTS[number % len(AGENTS)], seed=number // EPISODES_A_SEED)


def run_next_kind(number):
    seed, turn = divmod(number, len(KINDS))
    scenario, agent = KINDS[turn]
    if scenario != "learning":
        return cm.run(scenario, agent=agent, seed=seed)
    options = {"episodes": 3, "control": False, "workers": 0, "progress": False}
    return cm.campaign(scenario, agents=[agent], seeds=[seed], **options).episode(episode=2)


def main(run, episodes):
    process, reruns, differing = psutil.Process(), 0, 0
    for number in range(episodes):
        episode = run(number)
        assert 0 <= episode.metrics.score <= 1, episode.repro
        if number % RERUN_EVERY == 0:
            reruns += 1
            differing += episode.digest != run(number).digest
        if (number + 1) % (episodes // 10) == 0:
            print(
                f"{number + 1:>9,} episodes: {process.memory_info().rss / 2**20:.0f} MB, "
                f"{threading.active_count()} threads, {process.num_fds()} descriptors, "
                f"{differing} of {reruns:,} digests differed",
                flush=True,
            )
    sys.exit(bool(differing))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="?", type=int)
    parser.add_argument("--every-kind", action="store_true")
    options = parser.parse_args()
    run, episodes = (run_next_kind, 6000) if options.every_kind else (run_short, 1_000_000)
    main(run, options.episodes or episodes)
