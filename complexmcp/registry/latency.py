"""How long a call takes when no fault slows it."""

from functools import lru_cache

from complexmcp.scenario.model import Latency
from complexmcp.seeds import draw


def latency_s(latency: Latency, seed: int, tool: str, nth: int) -> float:
    spread_ms = latency.max_ms - latency.min_ms
    return (latency.min_ms + round(_luck(seed, tool, nth) * spread_ms * 1000) / 1000) / 1000


@lru_cache(maxsize=8192)
def _luck(seed: int, tool: str, nth: int) -> float:
    return draw(seed, "latency", tool, nth)
