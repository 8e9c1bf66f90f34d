"""One seed gives one trace, wherever and whenever it is run."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import complexmcp as cm

TEMPLATE = f"{Path(__file__).parents[2] / 'agents' / 'my_agent.py'}:MyAgent"

DIGESTS = """
import json, sys
import complexmcp as cm

episodes = json.load(sys.stdin)
print(json.dumps([cm.run("storm", agent=agent, seed=seed).digest for agent, seed in episodes]))
"""

AWKWARD = {
    "name": 'it\'s "quoted": $HOME #1 é',
    "tasks": ["order-status", "find-file"],
    "latency": {"min_ms": 1e-05, "max_ms": 333.3},
    "error_style": "mixed",
    "hints": False,
    "faults": [
        {"kind": "rate_limit", "tools": "erp_*", "calls": [1], "retry_after_s": 2.5},
        {"kind": "unavailable", "rate": 0.3},
        {"kind": "schema_drift", "change": "wrap", "at_s": 0},
    ],
}


def python(*arguments, given="", **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        input=given,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def digests():
    """The digests in this process, by agent and seed."""
    seeds = range(2 * len(cm.run("storm", agent="idle").scenario.tasks))
    return {
        (agent, seed): cm.run("storm", agent=agent, seed=seed).digest
        for agent in ["oracle", "hasty", "brute-force", "planner", TEMPLATE]
        for seed in seeds
    }


@pytest.mark.parametrize(
    ("hash_seed", "zone", "step"), [("1", "EAST-14", 1), ("4242", "WEST+11", -1)]
)
def test_digests_match_in_another_process_whatever_ran_before(digests, hash_seed, zone, step):
    episodes = list(digests)[::step]
    there = python("-c", DIGESTS, given=json.dumps(episodes), PYTHONHASHSEED=hash_seed, TZ=zone)
    assert dict(zip(episodes, there, strict=True)) == digests
    oracles = [digest for (agent, _), digest in digests.items() if agent == "oracle"]
    assert len(set(oracles)) == len(oracles)


def assert_reproduces(episode):
    program, *arguments = shlex.split(episode.repro)
    assert episode.calls
    assert python("-m", program, *arguments, "--json")["digest"] == episode.digest


@pytest.mark.parametrize(
    ("scenario", "agent", "seed", "tools"),
    [
        ("storm", TEMPLATE, 0, 100),
        (AWKWARD, "oracle", -2, None),
        (cm.Scenario(**AWKWARD), "planner", 4, 12),
    ],
    ids=["bundled", "dict", "model"],
)
def test_the_repro_line_gives_the_same_digest(scenario, agent, seed, tools):
    assert_reproduces(cm.run(scenario, agent=agent, seed=seed, tools=tools))


def test_the_repro_line_finds_a_scenario_file_with_a_space_in_its_name(tmp_path):
    path = tmp_path / "my storm.yaml"
    path.write_text(json.dumps(AWKWARD))
    assert_reproduces(cm.run(path, agent="hasty", seed=2))
