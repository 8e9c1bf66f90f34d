"""The two tools by which an MCP client learns its task and hands in its answer."""

from collections.abc import Mapping
from typing import Any, get_args

from mcp import types

from complexmcp.agent import TaskSolution
from complexmcp.episode.play import MAX_ANSWER_CHARS
from complexmcp.errors import did_you_mean
from complexmcp.trace import Status
from complexmcp.values import snapshot

INSTRUCTIONS = "Get your task from task_describe, do it with the tools, then call task_submit."

DESCRIBE = types.Tool(
    name="task_describe",
    description="Get the task that you are to do. Call this first.",
    input_schema={"type": "object", "properties": {}},
    annotations=types.ToolAnnotations(read_only_hint=True, destructive_hint=False),
)
SUBMIT = types.Tool(
    name="task_submit",
    description="Hand in your answer. This ends the task: no tool works afterwards.",
    input_schema={
        "type": "object",
        "properties": {
            "answer": {
                "anyOf": [{"type": "object"}, {"type": "string"}],
                "description": "The fields that the task names, as an object or as its JSON text.",
            },
            "status": {
                "type": "string",
                "enum": list(get_args(Status)),
                "default": "done",
                "description": "Use blocked if it cannot be done, and refused if it must not be.",
            },
        },
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=False, destructive_hint=False),
)


def solution_from(arguments: Mapping[str, Any]) -> TaskSolution:
    """Raises `ValueError` for whatever the episode would not take as its last word."""
    known = SUBMIT.input_schema["properties"]
    for name in arguments:
        if name not in known:
            raise ValueError(f"unknown argument {name[:100]!r}; {did_you_mean(name, known)}")
    answer = arguments.get("answer")
    if not isinstance(answer, dict | str | None):
        raise ValueError("the answer must be an object, or text that holds one")
    try:
        snapshot(answer, MAX_ANSWER_CHARS)
    except ValueError as problem:
        raise ValueError(f"the answer is {problem}") from None
    return TaskSolution(**arguments)
