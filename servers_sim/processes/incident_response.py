"""Each case of incident response is an alert that is firing."""

from collections.abc import Iterator

from complexmcp.authoring import Rng, World
from servers_sim.monitoring.telemetry import alerts
from servers_sim.tracker import projects


def draw_cases(world: World, rng: Rng) -> Iterator[dict[str, object]]:
    """Yield the firing alerts, each with the tracker's project that takes its issues."""
    firing = [alert for alert in world[alerts] if alert.status == "firing"]
    boards = rng.sample([*world[projects]], projects.size)
    for alert, project in zip(rng.sample(firing, len(firing)), boards, strict=False):
        yield {"alert_id": alert.alert_id, "project_id": project.project_id}
