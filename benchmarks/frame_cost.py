"""This benchmark measures the CPU time to build, draw and encode a frame of each scenario.

Building is all the work of the tool whose reply holds the frame, in an episode of the oracle.
It exits with 1 if the slowest frame of a scenario is over the target.
"""

import sys
from collections import defaultdict
from time import process_time
from typing import Any
from unittest.mock import patch

import pandas as pd

import complexmcp as cm
from complexmcp.backends import simulated
from complexmcp.core.raster import encode
from complexmcp.sim.call import PendingCall

SCENARIOS = ("vision", "gui", "robot")
SEEDS = range(8)
FRAMES_PER_EPISODE = 10
TARGET_MS = 30


def measure(scenario: str, seed: int) -> list[dict[str, float]]:
    """Return rows for frames spread through an episode. Each is drawn once, as an agent's is."""
    cm.make_task(scenario, seed=seed)  # Making a job runs its policy, which is no part of a frame.
    tool_ms: dict[int, float] = defaultdict(float)
    advance = simulated._advance

    def time_tool(call: PendingCall, *rest: Any) -> float | None:
        started = process_time()
        pause_s = advance(call, *rest)
        tool_ms[call.record.sent] += 1000 * (process_time() - started)
        return pause_s

    with patch.object(simulated, "_advance", time_tool):
        calls = cm.run(scenario, agent="oracle", seed=seed).calls
    images = [(it, tool_ms[call.sent] / len(call.images)) for call in calls for it in call.images]
    rows = []
    for image, build_ms in images[:: len(images) // FRAMES_PER_EPISODE + 1]:
        started = process_time()
        data, _ = encode(image)
        draw_ms = 1000 * (process_time() - started)
        rows.append({"build_ms": build_ms, "draw_ms": draw_ms, "kb": len(data) / 1000})
    return rows


def summarise(scenario: str) -> dict[str, object]:
    measure(scenario, SEEDS.stop)  # This loads Pillow and the fonts.
    frames = pd.DataFrame(row for seed in SEEDS for row in measure(scenario, seed))
    total_ms = frames.build_ms + frames.draw_ms
    return {
        "scenario": scenario,
        "frames": len(frames),
        **frames.median(),
        "total_ms": total_ms.median(),
        "p95_ms": total_ms.quantile(0.95),
        "max_ms": total_ms.max(),
    }


if __name__ == "__main__":
    table = pd.DataFrame(map(summarise, sys.argv[1:] or SCENARIOS))
    print(table.round(1).to_string(index=False))
    print(f"Medians, but for p95 and max. The target is {TARGET_MS} ms.")
    sys.exit(int(table.max_ms.max() > TARGET_MS))
