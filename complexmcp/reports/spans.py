"""This module turns episodes into OpenTelemetry spans that follow the GenAI conventions.

The attributes are spelled out, since the Python package of conventions has deprecated its own.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.core.trace import Call, Message, Turn
from complexmcp.core.values import Json
from complexmcp.experiments.run_view import RunView
from complexmcp.rendering.frames import list_image_files
from complexmcp.reports.exports import (
    as_text,
    describe_episode,
    find_model,
    make_portable,
    parse_object,
    was_answered,
)
from complexmcp.runner.episode import Episode

with needs_extra("otel"):
    from opentelemetry.context import Context
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

_PROVIDERS = {"google": "gcp.gemini", "xai": "x_ai"}
"""The providers that the conventions spell in another way."""


@dataclass(frozen=True, slots=True)
class _Operation:
    """An operation is a span to be, with its times on the simulated clock."""

    name: str
    target: str | None
    started_s: float
    ended_s: float
    attributes: Mapping[str, Json]
    content: Mapping[str, Json]
    """The attributes that the conventions record only on request."""
    error: str | None = None

    def record(self, tracer: Tracer, parent: Context, origin_ns: int, content: bool) -> Span:
        given = {"gen_ai.operation.name": self.name, **self.attributes, "error.type": self.error}
        attributes = make_portable(given | dict(self.content if content else {}))
        span = tracer.start_span(
            make_portable(f"{self.name} {self.target}" if self.target else self.name),
            parent,
            SpanKind.CLIENT if self.name == "chat" else SpanKind.INTERNAL,
            {name: _to_attribute(value) for name, value in attributes.items() if value is not None},
            start_time=origin_ns + round(self.started_s * 1e9),
        )
        if self.error:
            span.set_status(StatusCode.ERROR)
        span.end(origin_ns + round(self.ended_s * 1e9))
        return span


def send_spans(view: RunView, exporter: SpanExporter, content: bool) -> None:
    """Export each episode's spans as one batch, and raise `OSError` if one is not taken."""
    if not callable(getattr(exporter, "export", None)) or isinstance(exporter, type):
        raise ScenarioError(f"exporter: expected a SpanExporter, not {type(exporter).__name__}")
    for count, spans in enumerate(record_spans(view, content)):
        if exporter.export(spans) is SpanExportResult.FAILURE:
            raise OSError(f"the exporter failed after {count} of {len(view.df)} episodes")


def record_spans(view: RunView, content: bool) -> Iterator[Sequence[ReadableSpan]]:
    """Yield each episode's spans. It is dated to end now, since a trace has no real times."""
    resource = Resource.create({"service.name": "complexmcp"}).merge(
        OTELResourceDetector().detect()
    )
    provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(finished := InMemorySpanExporter()))
    tracer = provider.get_tracer("complexmcp", version("complexmcp"))
    for cell, trial, episode in view.load_episodes():
        whole = _describe_invocation(episode, describe_episode(cell, trial, episode))
        origin_ns = time.time_ns() - round(whole.ended_s * 1e9)
        parent = set_span_in_context(whole.record(tracer, Context(), origin_ns, content))
        for event in episode.events:
            if isinstance(event, Call):
                _describe_call(episode, event).record(tracer, parent, origin_ns, content)
            elif isinstance(event, Turn):
                _describe_turn(episode, event).record(tracer, parent, origin_ns, content)
        if not (spans := finished.get_finished_spans()):
            raise ScenarioError("no span was recorded, since OTEL_SDK_DISABLED is set")
        yield spans
        finished.clear()


def _describe_invocation(episode: Episode, facts: Mapping[str, Json]) -> _Operation:
    usage, solution, model = episode.usage, episode.solution, find_model(episode)
    attributes = {
        "gen_ai.agent.name": episode.agent,
        "gen_ai.request.model": model and model[1],
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
        **{f"complexmcp.{name}": value for name, value in facts.items()},
        **{f"complexmcp.metrics.{name}": value for name, value in episode.metrics.items()},
    }
    answer = solution and Message("assistant", as_text(solution.answer) or "")
    content = {
        "gen_ai.input.messages": [_dump_message(Message("user", episode.task.description))],
        "gen_ai.output.messages": answer and [_dump_message(answer) | {"finish_reason": "stop"}],
        "complexmcp.why_failed": "\n".join(episode.why_failed) or None,
        "complexmcp.repro": episode.repro,
    }
    error = None if episode.ended_by == "answer" else episode.ended_by
    end_s = episode.review.end.at_s
    return _Operation("invoke_agent", episode.agent, 0, end_s, attributes, content, error)


def _describe_call(episode: Episode, call: Call) -> _Operation:
    attributes = {
        "gen_ai.agent.name": episode.agent,
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.type": "function",
        "complexmcp.fault": call.fault,
        "complexmcp.images": [each.name for each in list_image_files(call)] or None,
    }
    content = {"gen_ai.tool.call.arguments": parse_object(call.arguments_json)}
    ended_s, error = call.ended_s, None
    if not was_answered(call):
        ended_s = episode.review.end.at_s if call.gave_up_s is None else call.gave_up_s
        error = "unanswered"
    elif call.is_error:
        error = str(call.status) if call.outcome == "error" and call.status else call.outcome
    else:
        content["gen_ai.tool.call.result"] = parse_object(call.text)
    return _Operation(
        "execute_tool", call.tool, call.started_s, ended_s, attributes, content, error
    )


def _describe_turn(episode: Episode, turn: Turn) -> _Operation:
    provider, model = find_model(episode) or ("unknown", None)
    *new, reply = map(_dump_message, turn.messages)
    attributes = {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": turn.input_tokens,
        "gen_ai.usage.output_tokens": turn.output_tokens,
        "gen_ai.response.finish_reasons": turn.finish_reason and [turn.finish_reason],
        "complexmcp.speaker": turn.speaker,
        "complexmcp.cost_usd": turn.cost_usd,
    }
    reason = turn.finish_reason or ("tool_call" if turn.messages[-1].calls else "stop")
    content = {
        "gen_ai.input.messages": new or None,
        "gen_ai.output.messages": [reply | {"finish_reason": reason}],
    }
    ended_s = min(turn.at_s + turn.think_s, episode.review.end.at_s)
    return _Operation("chat", model, turn.at_s, ended_s, attributes, content)


def _dump_message(message: Message) -> dict[str, Json]:
    if message.role == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "response": message.text}]}
    parts: list[Json] = [{"type": "text", "content": message.text}] if message.text else []
    for name, text in message.calls:
        parts.append({"type": "tool_call", "name": name, "arguments": parse_object(text)})
    return {"role": message.role, "parts": parts}


def _to_attribute(value: Json) -> Json:
    """Return a value that every exporter takes: a scalar, a list of strings, or else JSON text."""
    is_nested = isinstance(value, list) and not all(isinstance(each, str) for each in value)
    is_huge = isinstance(value, int) and value.bit_length() > 63
    return as_text(value) if is_nested or is_huge or isinstance(value, dict) else value
