"""Store some small runs in the current format, for the tests to open in every later version.

A run that is already there is never written again. Run this from the repository's root.
"""

from base64 import b64encode
from pathlib import Path

from mcp.types import ImageContent

import complexmcp as cm
from complexmcp.store.database import FORMAT

SCRIPT = "scripts/write_store_fixture.py"
COLUMNS = ["agent", "seed", "hints", "episode", "digest", "calls", "score"]


def store_sweep(out: Path) -> cm.Results:
    """Store recipes under faults, with a varied key."""
    scenario = {
        "tasks": ["restock", "order-status"],
        "faults": [{"kind": "lost_reply", "rate": 0.7}, {"kind": "maintenance", "for_s": 5}],
    }
    agents, vary = ["oracle", "hasty"], {"hints": [True, False]}
    return cm.sweep(scenario, agents=agents, seeds=range(2), vary=vary, out=out, workers=0)


def store_tasks(out: Path) -> cm.Results:
    """Store a job, a process, and a task with a drawn image."""
    tasks = [{"job": "payment-run"}, {"process": {"activities": 4}}, "restock-from-chart"]
    return cm.sweep({"tasks": tasks}, agents=["oracle"], seeds=range(3), out=out, workers=0)


def store_campaign(out: Path) -> cm.Results:
    """Store a campaign with quirks, and an agent that remembers them."""
    scenario = {"tasks": ["order-status"], "campaign": {"quirks": ["unreliable", "pause"]}}
    return cm.campaign(scenario, agents=["learner"], seeds=[0], episodes=2, out=out, workers=0)


def store_custom(out: Path) -> cm.Results:
    """Store a custom task whose tool gives an image as base64."""
    scenario = {"tasks": [{"python": f"{SCRIPT}:photo_task"}]}
    return cm.sweep(scenario, agents=[f"{SCRIPT}:Photographer"], seeds=[0], out=out, workers=0)


def photo_task(_seed: int) -> cm.CustomTask:
    def take_photo() -> ImageContent:
        """Take a photo."""
        return ImageContent(data=b64encode(bytes(range(60))).decode(), mime_type="image/png")

    return cm.CustomTask("Take a photo.", tools=[take_photo], check=lambda _: True)


class Photographer(cm.AgentUnderTest):
    """This agent takes one photo."""

    async def solve_task(self, task_description: str) -> cm.TaskSolution:
        await self.tools.call("take_photo", {})
        return cm.TaskSolution()


RUNS = {
    "": store_sweep,
    "_tasks": store_tasks,
    "_campaign": store_campaign,
    "_custom": store_custom,
}

if __name__ == "__main__":
    for suffix, store in RUNS.items():
        if not (folder := Path(f"tests/store/format_{FORMAT}{suffix}")).exists():
            rows = store(folder).df.filter(COLUMNS)
            rows.to_json(folder / "rows.json", orient="records", double_precision=15)
