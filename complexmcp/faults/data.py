"""These faults give replies that look fine and are not. A careful agent can always find out."""

from typing import cast

from pydantic_core import from_json, to_json

from complexmcp.core.content import get_shown, list_media
from complexmcp.core.errors import ToolError
from complexmcp.core.trace import Call
from complexmcp.core.values import Json
from complexmcp.sim.call import PendingCall
from complexmcp.sim.fault import ActiveFault, Fault, FaultContext
from complexmcp.world.state import World
from complexmcp.world.tools import SimTool, Tool


class StaleRead(Fault):
    """A read answers from older data, and is marked as stale."""

    kind: str = "stale_read"

    def applies_to(self, tool: Tool) -> bool:
        can_be_stale = isinstance(tool, SimTool) or tool.in_process
        return can_be_stale and not (tool.traits.writes or tool.slow)

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        record = call.record
        if not call.tool.in_process:
            data = from_json(_show_older_reply(call, context.env.world))
        elif same := [it for it in _list_answered(call, context) if it.request == record.request]:
            older = next((it for it in same if _differ(it, record)), same[0])
            data, call.false_json = from_json(older.reply_json or "{}"), older.real_json
        else:
            return  # There is no earlier reply to repeat.
        call.reply, call.record.reply_json = to_json(data | {"stale": True}).decode(), None
        call.mark_faulted(self.kind)


def _differ(one: Call, other: Call) -> bool:
    """Return whether two calls to a real tool gave different data or different images."""
    same_data = one.reply_json == other.reply_json
    return not same_data or list_media(one.real_json) != list_media(other.real_json)


def _list_answered(call: PendingCall, context: FaultContext) -> list[Call]:
    """Return the other calls to which this real tool has given a true reply, the latest first."""
    calls = (each for each in reversed(context.env.trace.events) if isinstance(each, Call))
    tool = call.record.tool
    return [it for it in calls if it.tool == tool and it.reply_json and it is not call.record]


def _show_older_reply(call: PendingCall, world: World) -> str:
    """Show the reply from before the episode's writes if it differs, or else the archive's."""
    for seeded in (world.seeded, world.seeded.for_dataset("archive")):
        try:
            older = cast("SimTool", call.tool).run(World(seeded, world.health), call.arguments)
        except ToolError:
            continue
        if get_shown(older) != (call.reply, call.images):
            return call.show(older)
    return call.reply or "{}"


class SilentNoop(Fault):
    """A write reports success, but changes nothing."""

    kind: str = "silent_noop"

    ambiguous_write = True
    fakes_writes = True

    def applies_to(self, tool: Tool) -> bool:
        return tool.traits.writes and (bool(tool.traits.read_back) or tool.in_process)

    def before_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        """Answer for a custom task's tool, whose write could not be undone afterwards."""
        if call.tool.in_process:
            earlier = _list_answered(call, context)
            call.false_json = earlier[0].real_json if earlier else _make_up_result(call)
            call.mark_faulted(self.kind)

    def after_call(self, call: PendingCall, active: ActiveFault, context: FaultContext) -> None:
        record, world = call.record, context.env.world
        if record.changes:
            world.undo_since(call.journal_mark)
            world.answered.pop((record.tool, call.arguments.get("idempotency_key") or ""), None)
            record.changes, record.reply_json = (), None
            call.mark_faulted(self.kind)


def _make_up_result(call: PendingCall) -> str:
    """Return a successful MCP result that fits the tool's output schema."""
    schema = call.tool.output_schema
    data = _make_up_value(schema, call.arguments, schema.get("$defs", {})) or {"result": "ok"}
    shown = data["result"] if list(data) == ["result"] else data
    text = shown if isinstance(shown, str) else to_json(shown).decode()
    content = [{"type": "text", "text": text}]
    return to_json({"content": content, "structuredContent": data}).decode()


def _make_up_value(schema: Json, arguments: Json, definitions: Json) -> Json:
    """Return a plain value of a schema's type. A field named like an argument repeats it."""
    if not isinstance(schema, dict):
        return None
    if name := schema.get("$ref", "").rpartition("/")[2]:
        others = {key: each for key, each in definitions.items() if key != name}
        return _make_up_value(definitions.get(name), arguments, others)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf"):
        return _make_up_value(choices[0], arguments, definitions)
    if schema.get("type") == "object":
        return {
            key: arguments[key] if key in arguments else _make_up_value(each, {}, definitions)
            for key, each in schema.get("properties", {}).items()
        }
    plain = {"string": "ok", "integer": 1, "number": 1, "boolean": True, "array": []}
    return plain.get(str(schema.get("type")))
