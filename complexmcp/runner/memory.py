"""This module turns the memory that an agent keeps through a campaign into JSON text."""

import json

from complexmcp.core.values import MAX_DEPTH, is_too_deep
from complexmcp.scenario.model import Campaign, Scenario

EMPTY = "{}"

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def dump_memory(memory: object, scenario: Scenario) -> str:
    """Return a memory as JSON with its keys in order, or raise a `ValueError` that says why not."""
    if not isinstance(memory, dict):
        raise ValueError(f"the memory must be a dict, not {type(memory).__name__}")
    try:
        encoded = _encode(memory).encode(errors="backslashreplace")
        too_deep = is_too_deep(json.loads(encoded))
    except RecursionError:
        too_deep = True
    except Exception as error:  # A subclass of dict or list may raise anything.
        raise ValueError(f"the memory is not JSON ({error})") from None
    if too_deep:
        raise ValueError(f"the memory is nested more than {MAX_DEPTH} deep")
    if len(encoded) > (most := (scenario.campaign or Campaign()).memory_bytes):
        raise ValueError(
            f"the memory takes {len(encoded):,} bytes as JSON, "
            f"and campaign.memory_bytes allows {most:,}"
        )
    return encoded.decode()
