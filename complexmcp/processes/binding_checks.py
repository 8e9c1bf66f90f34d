"""Bindings and conditions are checked before any case runs, so a slip on a rare branch shows."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.values import Json
from complexmcp.processes.expressions import find_root, parse_expression
from complexmcp.processes.model import Binding, ProcessData
from complexmcp.scenario.section import unknown
from complexmcp.world.toolbox import Toolbox


def check_binding(binding: Binding, toolbox: Toolbox, function: Callable[..., Json] | None) -> None:
    """Raise a `ScenarioError` if a binding does not fit its tool or its function."""
    given = binding.arguments | binding.free
    if twice := [name for name in binding.arguments if name in binding.free]:
        raise ScenarioError(f'"{twice[0]}" is in both arguments and free')
    if binding.result is not None and not binding.result.isidentifier():
        raise ScenarioError(f'result: expected a name such as "order", not "{binding.result[:80]}"')
    if function:
        if binding.free:
            raise ScenarioError("free: the agent gives a function no arguments; use arguments")
        parameters = inspect.signature(function).parameters
        if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            _check_known("argument", given, parameters)
    elif binding.tool:
        tool = toolbox.get(binding.tool)
        _check_known("argument", given, tool.parameters)
        if missing := sorted(tool.required - given.keys()):
            raise ScenarioError(f'{tool.name} needs the argument "{missing[0]}"')


def check_values(data: ProcessData, conditions: Mapping[str, str], toolbox: Toolbox) -> None:
    """Raise a `ScenarioError` if an argument or a condition reads a value that nothing gives."""
    schemas: dict[str, list[Json]] = {name: [{}] for case in data.cases for name in case.data}
    for binding in data.bindings.values():
        if binding.result:
            schema = toolbox.get(binding.tool).output_schema if binding.tool else {}
            schemas.setdefault(binding.result, []).append(schema)
    has_real_values = bool(schemas)
    schemas["case_id"] = [{}]
    for activity, binding in data.bindings.items():
        known = schemas if binding.tool else schemas | {"item": [{}]}
        with errors_from(f"bind.{data.diagram.labels[activity]}"):
            for path in _list_paths(binding.free | binding.arguments):
                _check_path(path, known)
    # Without real values, and in the file's own conditions, an unknown name is a value to draw.
    for name, text in conditions.items() if has_real_values else ():
        with errors_from(f"conditions.{name}"):
            for path in _list_read(text):
                _check_path(path, schemas)
    for flow in data.diagram.flows:
        with errors_from(f"the condition of flow {flow.id}"):
            for path in _list_read(flow.condition or ""):
                if find_root(path) in schemas:
                    _check_path(path, schemas)


def _list_read(text: str) -> list[str]:
    """Return the paths that an expression reads, or none if it is not a simple one."""
    expression = parse_expression(text)
    return [*expression.samples] if expression else []


def _check_known(noun: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ScenarioError(unknown(noun, name, known))


def _list_paths(argument: Json) -> Iterator[str]:
    if isinstance(argument, dict | list):
        for each in argument.values() if isinstance(argument, dict) else argument:
            yield from _list_paths(each)
    elif isinstance(argument, str) and argument.startswith("="):
        if not (paths := _list_read(argument)):
            raise ScenarioError(f'expected a value such as "=order.total", not "{argument[:80]}"')
        yield from paths


def _check_path(path: str, schemas: Mapping[str, list[Json]]) -> None:
    """Follow a path through the JSON Schemas of its value, as far as they say what that holds."""
    root, *parts = re.findall(r"[^.\[\]]+", path)
    _check_known("value", [root], schemas)
    options = schemas[root]
    for part in parts:
        options = [each for option in options for each in option.get("anyOf", [option])]
        if any(it.get("type", "object") == "object" and "properties" not in it for it in options):
            return
        if part.isdigit():
            options = [each.get("items", {}) for each in options if each.get("type") == "array"]
            if not options:
                raise ScenarioError(f"{path}: what comes before [{part}] is not a list")
            continue
        fields = [each["properties"] for each in options if "properties" in each]
        if not fields:
            raise ScenarioError(f'{path}: what comes before "{part}" has no fields')
        with errors_from(path):
            _check_known("field", [part], [name for each in fields for name in each])
        options = [each[part] for each in fields if part in each]
