"""A tool's spec, as drift, quotas and the scenario's `hints` make it look."""

from functools import lru_cache

from pydantic_core import to_json

from complexmcp.faults.drift import drifted_input_schema, drifted_output_schema
from complexmcp.servers.tools import Tool
from complexmcp.tool_spec import ToolSpec

_READ_HINT = "On a 429, 503 or 504, or a reply marked stale, wait as told or back off, then retry."
_WRITE_HINT = "On a 429 or 503 nothing was written: wait as told or back off, then retry."


@lru_cache(maxsize=8192)
def spec_of(
    tool: Tool, hints: bool, drifts: tuple[str, ...] = (), per_minute: int | None = None
) -> ToolSpec:
    traits = tool.traits
    polling = f"Poll at most every {traits.poll_s:g} seconds." if traits.poll_s else None
    general = _WRITE_HINT if traits.writes else _READ_HINT
    check = traits.read_back and f"If in doubt that it happened, check with {traits.read_back}."
    advice = tuple(filter(None, (tool.declared.hint, tool.owner.hint, polling, general, check)))
    rate_limit = per_minute or tool.per_minute or None
    quota = rate_limit and f"Rate limit: {rate_limit} calls a minute."
    full = " ".join(filter(None, [tool.summary, quota, *advice]))
    return ToolSpec(
        tool.name,
        full if hints else tool.summary,
        not traits.writes,
        advice if hints else (),
        rate_limit if hints else None,
        to_json(drifted_input_schema(tool, drifts)).decode(),
        to_json(drifted_output_schema(tool, drifts)).decode(),
    )
