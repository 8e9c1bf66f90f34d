"""An agent keeps a memory through a campaign, as JSON of a bounded size.

An agent in this process has it as `self.memory`, and a session's client reaches it through tools.
"""

import json
from collections.abc import Mapping

from complexmcp.core.agent import ToolResult, ToolSpec
from complexmcp.core.values import MAX_DEPTH, Json, is_too_deep
from complexmcp.scenario.model import Campaign, Scenario

EMPTY = "{}"

_MAX_SHOWN_BYTES = 100_000
"""The briefing must fit in an environment variable, which Linux limits to 128 KiB."""

_BRIEFING = """\
This is one of a series of tasks in the same company. You will recall nothing of it in the next \
one: only your memory is passed on. Failed calls and wasted time lower the score, here and in \
later tasks. Keep what will help with memory_write, and correct what has proved wrong. The memory \
tools take no time and do not count as calls. Save before you submit or reach a limit, since no \
tool works afterwards. The memory holds up to {max_bytes:,} bytes of JSON.

Your memory: {memory}"""

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

_KEY = {"type": "string", "description": "The entry's name."}
_VALUE = {"description": "Any JSON value, such as text, a list or an object."}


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


def _make_spec(name: str, description: str, required: list[str], **properties: Json) -> ToolSpec:
    schema = {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
    return ToolSpec(name, description, not required, (), None, json.dumps(schema), "{}")


SPECS = {
    spec.name: spec
    for spec in (
        _make_spec("memory_read", "Read all of your memory, or one key's entry.", [], key=_KEY),
        _make_spec(
            "memory_write",
            "Keep a value for later tasks. It replaces any value that the key had.",
            ["key", "value"],
            key=_KEY,
            value=_VALUE,
        ),
        _make_spec("memory_delete", "Remove an entry from your memory.", ["key"], key=_KEY),
    )
}


class MemoryTools:
    """These tools change an agent's memory in place, and keep it within the campaign's bound.

    They are outside the simulation, so they leave no call in the trace and meet no fault.
    """

    def __init__(self, memory: dict[str, Json], scenario: Scenario) -> None:
        assert scenario.campaign
        self._memory, self._scenario = memory, scenario
        self._max_bytes = scenario.campaign.memory_bytes
        self._json = dump_memory(memory, scenario)

    def write_briefing(self) -> str:
        """Return the campaign's rules, and the memory as it stands. Any thread may call this."""
        shown = "empty" if self._json == EMPTY else _format(json.loads(self._json))
        if len(shown.encode()) > _MAX_SHOWN_BYTES:
            shown = "too long to show here, so use memory_read"
        return _BRIEFING.format(max_bytes=self._max_bytes, memory=shown)

    def call(self, name: str, arguments: object) -> ToolResult:
        """Run one of `SPECS`. A call that is refused changes nothing."""
        try:
            data = self._run(name, _check_arguments(SPECS[name], arguments))
        except ValueError as problem:
            return ToolResult(True, f"{problem}. The memory is unchanged.", status=400)
        return ToolResult(False, _format(data), data)

    def _run(self, name: str, arguments: Mapping[str, Json]) -> dict[str, Json]:
        memory, key = json.loads(self._json), arguments.get("key")
        if name != "memory_write" and key is not None and key not in memory:
            raise ValueError(f"There is no key {key[:100]!r}; memory_read shows them all")
        if name == "memory_read":
            return {"memory": memory if key is None else {key: memory[key]}}
        if name == "memory_write":
            memory[key] = arguments["value"]
        else:
            del memory[key]
        self._keep(memory)
        return {"used_bytes": len(self._json.encode()), "max_bytes": self._max_bytes}

    def _keep(self, memory: dict[str, Json]) -> None:
        try:
            self._json = dump_memory(memory, self._scenario)
        except ValueError as problem:
            raise ValueError(f"This cannot be kept, since with it {problem}") from None
        plain = json.loads(self._json)
        self._memory.update(plain)
        for key in self._memory.keys() - plain.keys():
            del self._memory[key]


def _check_arguments(spec: ToolSpec, given: object) -> Mapping[str, Json]:
    arguments, schema = {} if given is None else given, spec.input_schema
    if not isinstance(arguments, Mapping) or not (
        set(schema["required"]) <= set(arguments) <= set(schema["properties"])
    ):
        takes = " and ".join(schema["required"]) or "nothing, or key"
        raise ValueError(f"{spec.name} takes {takes}")
    key = arguments.get("key")
    if not isinstance(key, str) and (schema["required"] or key is not None):
        raise ValueError("The key must be text")
    return arguments


def _format(value: Json) -> str:
    """Return JSON that shows any language as it is, and escapes only what UTF-8 cannot hold."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
