"""This module makes tools of what real servers list, and gives them their names in an episode."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from operator import getitem
from typing import Any

from complexmcp.core.agent import ToolListChange
from complexmcp.core.errors import ToolError
from complexmcp.core.trace import ServerToolsListed, Traits
from complexmcp.core.values import Json
from complexmcp.sim.simulation import Simulation
from complexmcp.world.tools import Tool, convert_scalar

WORKSPACE_VARIABLE = "${workspaceFolder}"
IN_PROCESS_KEY = "complexmcp/in_process"
"""In a listed tool's `_meta`, it marks a custom task's tool."""

_MAX_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class WorkspacePath:
    """This class converts between an episode's own folder and the variable that its task uses.

    Without a `path`, it changes nothing.
    """

    path: str = ""

    def expand(self, value: Json) -> Json:
        return self._replace(value, lambda text: text.replace(WORKSPACE_VARIABLE, self.path))

    def abbreviate(self, value: Json) -> Json:
        whole_path = re.escape(self.path) + r"(?![\w-])"
        return self._replace(value, lambda text: re.sub(whole_path, WORKSPACE_VARIABLE, text))

    def _replace(self, value: Json, change: Callable[[str], str]) -> Json:
        if not self.path:
            return value
        if isinstance(value, dict):
            return {change(key): self._replace(each, change) for key, each in value.items()}
        if isinstance(value, list):
            return [self._replace(each, change) for each in value]
        return change(value) if isinstance(value, str) else value


def repair_input_schema(schema: Json) -> dict[str, Json]:
    """Return a schema as MCP requires it: of an object, without any root keyword that is broken."""
    repaired = dict(schema) if isinstance(schema, dict) else {}
    repaired["type"] = "object"
    if not isinstance(repaired.get("$schema", ""), str):
        del repaired["$schema"]
    if isinstance(properties := repaired.get("properties", {}), dict):
        if odd := [name for name, each in properties.items() if not isinstance(each, dict | bool)]:
            repaired["properties"] = properties | {name: {} for name in odd}
    else:
        del repaired["properties"]
    required = repaired.get("required", [])
    if not (isinstance(required, list) and all(isinstance(each, str) for each in required)):
        del repaired["required"]
    return repaired


class McpTool(Tool):
    """An MCP tool belongs to a real server. It counts as a write unless marked as read-only."""

    backend = "mcp"

    def __init__(self, name: str, server: str, listed: Json, workspace: str = "") -> None:
        self.name = name
        self.server = server
        self.listed = listed
        self.workspace = WorkspacePath(workspace)
        self.in_process = IN_PROCESS_KEY in self._get("_meta", dict)
        hints = self._get("annotations", dict)
        writes = hints.get("readOnlyHint") is not True
        idempotent = hints.get("idempotentHint") is True
        self.traits = Traits(writes, unsafe_to_repeat=writes and not idempotent)

    @property
    def summary(self) -> str:
        return str(self._get("description", str))

    @cached_property
    def parameters(self) -> dict[str, bool]:
        required = self.input_schema.get("required", ())
        return {name: name in required for name in self.input_schema.get("properties", ())}

    @cached_property
    def input_schema(self) -> dict[str, Json]:
        return repair_input_schema(self.listed.get("inputSchema"))

    @property
    def output_schema(self) -> dict[str, Json]:
        return self._get("outputSchema", dict) or {"type": "object"}

    def validate(self, arguments_json: str, shown_as: Mapping[str, str] = {}) -> dict[str, Any]:
        """Return the arguments as a task's steps spell them. The backend expands the workspace."""
        arguments = self.workspace.expand(json.loads(arguments_json))
        with suppress(Exception):  # A broken schema asks for no conversion.
            _convert_scalars(arguments, list(self._validator.iter_errors(arguments)))
        if problems := self.find_problems(arguments):
            message = "; ".join(problems)
            if shown_as:
                quoted = "|".join(f"(?<=['\"]){re.escape(name)}(?=['\".])" for name in shown_as)
                message = re.sub(quoted, lambda found: shown_as[found[0]], message)
            raise ToolError(400, f"Invalid arguments: {message}")
        return dict(self.workspace.abbreviate(arguments))

    def find_problems(self, arguments: Json) -> list[str]:
        """Return the ways in which the arguments, with nothing converted, break the schema."""
        if not isinstance(arguments, dict):
            return ["they must be a JSON object"]
        try:
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            return ["they hold text that is not valid Unicode, or a number that is not finite"]
        with suppress(Exception):  # Where the schema is itself broken, the server is left to judge.
            return [
                (f'"{".".join(map(str, each.path))[:80]}": ' if each.path else "")
                + each.message[-200:]
                for each in islice(self._validator.iter_errors(arguments), 5)
            ]
        return []

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators  # type: ignore[import-untyped]
        from referencing import Registry

        kind = validators.validator_for(self.input_schema, Draft202012Validator)
        return kind(self.input_schema, registry=Registry())  # An empty one fetches no URL.

    def _get(self, key: str, kind: type) -> Json:
        """Return a part of the listing, or an empty one if it is missing or of another type."""
        return value if isinstance(value := self.listed.get(key), kind) else kind()


def _convert_scalars(arguments: Json, errors: Iterable[Any]) -> None:
    """Convert, in place, each value that only spells the number or boolean that is wanted."""
    converted = set()
    for error in _flatten(errors):
        if error.validator == "type" and (path := tuple(error.absolute_path)):
            wanted = error.validator_value
            value = convert_scalar(error.instance, [wanted] if isinstance(wanted, str) else wanted)
            if value is not None and path not in converted:
                converted.add(path)
                reduce(getitem, path[:-1], arguments)[path[-1]] = value


def _flatten(errors: Iterable[Any]) -> Iterator[Any]:
    """Yield each error, and those of the branches of each union that failed."""
    for error in errors:
        yield error
        yield from _flatten(error.context)


class MountedTools:
    """This class names an episode's real tools. A name is portable, unique and never reused."""

    def __init__(self, reserved: Collection[str]) -> None:
        self.listed: dict[str, McpTool] = {}
        self._taken = set(reserved)
        self._names: dict[tuple[str, str], str] = {}
        self._suffixes: Counter[str] = Counter()
        """How many suffixes have been tried for each name that was taken."""

    def update(self, listing: ServerToolsListed) -> tuple[dict[str, McpTool], list[str]]:
        """Apply a server's list. Return its new or changed tools, and the names that are gone."""
        old, server = self.listed, listing.server
        self.listed = {name: tool for name, tool in old.items() if tool.server != server}
        # They go in order of name, so that a server's own order does not decide who gets a suffix.
        for each in sorted(json.loads(listing.tools_json), key=lambda tool: tool["name"]):
            name = self._assign_name(listing, each["name"])
            is_same = name in old and old[name].listed == each
            tool = old[name] if is_same else McpTool(name, server, each, listing.workspace)
            self.listed[name] = tool
        new = {name: tool for name, tool in self.listed.items() if old.get(name) is not tool}
        return new, [name for name in old if name not in self.listed]

    def follow(self, simulation: Simulation, listing: ServerToolsListed) -> ToolListChange:
        """Trace a server's new list as of now, and apply it to a simulation."""
        env = simulation.env
        listing = replace(listing, at_s=env.clock.now_s, order=env.trace.next_order())
        env.trace.events.append(listing)
        return simulation.replace_tools(*self.update(listing))

    def _assign_name(self, listing: ServerToolsListed, original: str) -> str:
        key = listing.server, original
        if key not in self._names:
            stem = _make_portable(listing.prefix + original) if listing.prefix else original
            name = stem
            while name in self._taken:
                self._suffixes[stem] += 1
                suffix = f"_{self._suffixes[stem] + 1}"
                name = stem[: _MAX_NAME_CHARS - len(suffix)] + suffix
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]


def _make_portable(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:_MAX_NAME_CHARS]
