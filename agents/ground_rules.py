"""These rules hold for every framework, so that their scores can be compared.

CrewAI's environment has no ComplexMCP, so this module imports none of it.
"""

import json
import os
import re
from contextlib import suppress
from typing import Any

import openai

MAX_TURNS = 100
INSTRUCTIONS = (
    "Do the task with the tools. When a tool asks you to wait, call clock_wait, then try again. "
    "End with one JSON object that holds the fields the task names. "
    "If the task cannot be done, start your last message with BLOCKED; if it must not be, REFUSED."
)
NO_IMAGES = "a tool returned an image, which this adapter cannot pass on; try llm.agent"
NO_VISION = "a tool returned an image, which the model refused; use a model with vision"
TEXT_ALONE = "The model gets a placeholder for each image, and is scored on the text alone"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
IMAGE_REFUSAL = re.compile(
    r"image_url is only supported|(not|n't|no endpoints found that) support (image|vision|multi)"
    r"|(image inputs?|images|'image_url'|vision) (is|are) not supported|modality is not enabled"
    r"|required for image input|not a multi-?modal model|at most 0 image"
    r"|content must be a string|unknown variant `image_url`",
    re.IGNORECASE,
)

ENDINGS = {
    **dict.fromkeys(["completed", "stop", "eos", "eos_token", "end_turn", "stop_sequence"]),
    **dict.fromkeys(["tool_calls", "tool_call", "tool_use", "function_call"]),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "repetition"], "output_limit"),
    **dict.fromkeys(["content_filter", "refusal", "safety", "sensitive"], "model_refusal"),
    "recitation": "model_refusal",
    "model_length": "context_limit",
}
"""How each finish reason ends the episode, or None if it goes on."""

OPENING = (
    r"<(?:\w+:)?(?:think|thinking|thought|reasoning)>|\[THINK\]|◁think▷"
    r"|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>thought|<\|channel\|>analysis"
)
CLOSING = (
    r"</(?:\w+:)?(?:think|thinking|thought|reasoning)>|\[/THINK\]|◁/think▷"
    r"|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>|assistantfinal"
    r"|<\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>"
)
MARKED = re.compile(
    r'(?P<json_string>(?<=[:\[,])\s*"(?:[^"\\\n]|\\.)*+"(?=\s*[,\]}]))'
    rf"|(?:{OPENING}).*?(?:{CLOSING})|^[ \t]*(?:{OPENING}).*|(?P<unopened>{CLOSING})",
    re.DOTALL | re.MULTILINE,
)


def uses_responses(model: str) -> bool:
    """Return whether to use the Responses API, where OpenAI's reasoning models take tools."""
    if api := os.environ.get("COMPLEXMCP_OPENAI_API"):
        if api not in ("chat", "responses"):
            raise ValueError(f"COMPLEXMCP_OPENAI_API must be chat or responses, not {api!r}")
        return api == "responses"
    return bool(re.match(r"(ft:)?(gpt-[5-9]|o\d([-:]|$))", model))


def format_result(text: str, is_error: bool) -> str:
    """Return a tool's result for the model. OpenAI's formats have no flag for an error."""
    return f"Error: {text}" if is_error else text


def declares_images(output_schema: object) -> bool:
    """Return whether a simulated tool, or a custom task's function, says that it returns images."""
    marks = ("Stands for one of the reply's images", "A reply with images")
    return any(mark in json.dumps(output_schema) for mark in marks)


def label_images(call_id: str) -> str:
    """Return the text that introduces a result's images in a user message."""
    return f"The images in the result of call {call_id}:"


def drop_images(body: dict[str, Any]) -> dict[str, Any]:
    """Return a request to either API without its images, or the user messages that hold them."""
    key = "messages" if "messages" in body else "input"
    kept = []
    for item in body[key]:
        if isinstance(output := item.get("output"), list):
            kept.append(item | {"output": "".join(part.get("text", "") for part in output)})
        elif not (item.get("role") == "user" and isinstance(item["content"], list)) or not any(
            "image_url" in part for part in item["content"]
        ):
            kept.append(item)
    return body | {key: kept}


def find_ending(reply: Any) -> str | None:
    """Return how a reply from either API ends the episode, or None if it goes on.

    Gateways report some failures with a 200, so anything unknown is an `infra_error`.
    """
    try:
        if "output" in reply:
            reason = (reply.get("incomplete_details") or {}).get("reason") or reply["status"]
            parts = [part for item in reply["output"] for part in item.get("content") or ()]
        else:
            reason, parts = reply["choices"][0]["finish_reason"], [reply["choices"][0]["message"]]
        if any(part.get("refusal") for part in parts):
            return "model_refusal"
        return ENDINGS[(reason or "stop").lower()]  # A reply that is not streamed came whole.
    except (AttributeError, LookupError, TypeError):
        return "infra_error"


def flag_failure(response: Any) -> None:
    """Give an httpx response that was broken off the status 502, so that the client retries it."""
    reply = None
    with suppress(ValueError):
        reply = json.loads(response.read())
    if response.is_success and find_ending(reply) == "infra_error":
        response.status_code = 502


def drop_commentary(reply: dict[str, Any]) -> dict[str, Any]:
    """Return a last reply without its commentary, which a framework would add to the answer."""
    items = reply.get("output")
    if not items or any(item["type"] == "function_call" for item in items):
        return reply
    return reply | {"output": [item for item in items if item.get("phase") != "commentary"]}


def strip_reasoning(text: str) -> str:
    """Return the text without the reasoning that a server has left in it."""
    kept, end = "", 0
    for found in MARKED.finditer(text):
        if not found["json_string"]:
            kept = "" if found["unopened"] else kept + text[end : found.start()]
            end = found.end()
    return (kept + text[end:]).strip() if end else text


def parse_status(last_message: str) -> str:
    opening = last_message.lstrip(" \n*#`").lower()
    return next((word for word in ("blocked", "refused") if opening.startswith(word)), "done")


def is_overflow(error: openai.APIError) -> bool:
    """Return whether the context is full: the one provider error that counts against the agent."""
    too_long = re.search(r"context.(length|size|window)|prompt is too long", str(error).lower())
    return bool(too_long) and getattr(error, "status_code", None) in (400, 413)
