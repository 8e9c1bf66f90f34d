"""How long a call takes when no fault slows it."""

from complexmcp.scenario.model import Latency
from complexmcp.seeds import draw


def latency_s(latency: Latency, seed: int, tool: str, nth: int) -> float:
    spread_ms = latency.max_ms - latency.min_ms
    return (
        latency.min_ms + round(draw(seed, "latency", tool, nth) * spread_ms * 1000) / 1000
    ) / 1000
