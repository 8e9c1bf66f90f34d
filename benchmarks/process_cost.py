"""This benchmark times process episodes in which 30 activities are done, scoring included.

A case passes through only part of a diagram, so the diagrams are larger than that, and only the
episodes with 30 to 34 activities count. The figures are CPU time.
"""

import sys
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time

import complexmcp as cm
from complexmcp.processes.generator import generate_diagram
from complexmcp.processes.writer import write_xml

ACTIVITIES = 40
DONE = range(30, 35)
EPISODES = 30
BUDGET_MS = 50


def time_episode(process, seed):
    """Return an episode's milliseconds, and how many activities were done in it."""
    start = process_time()
    episode = cm.run({"tasks": [{"process": process}]}, agent="oracle", seed=seed)
    metrics = dict(episode.metrics)  # A metric is computed only when it is read.
    elapsed_ms = (process_time() - start) * 1000
    assert metrics["success"] and metrics["conformance"] == 1
    activities = episode.task.process.tools.values()
    return elapsed_ms, sum(call.tool in activities for call in episode.calls)


def measure(label, process):
    """Print the times for a new seed and for a repeated one. Return the larger median."""
    time_episode(process, 0)  # The first episode pays for imports, and for checking a file.
    new, repeated, seeds = [], [], count(1)
    while len(new) < EPISODES:
        elapsed_ms, done = time_episode(process, seed := next(seeds))
        if done in DONE:
            new.append(elapsed_ms)
            repeated.append(time_episode(process, seed)[0])
    for kind, times in (("new", new), ("repeated", repeated)):
        print(f"{label}, {kind} seed: median {median(times):.1f} ms, slowest {max(times):.1f} ms")
    return max(median(new), median(repeated))


with TemporaryDirectory() as folder:
    path = Path(folder) / "process.bpmn"
    path.write_text(write_xml(generate_diagram(1, activities=ACTIVITIES), with_layout=True))
    medians = [measure("file", str(path)), measure("generated", {"activities": ACTIVITIES})]
if max(medians) > BUDGET_MS:
    sys.exit(f"An episode takes more than {BUDGET_MS} ms.")
