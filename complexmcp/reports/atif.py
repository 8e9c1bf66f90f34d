"""This module writes episodes in Harbor's Agent Trajectory Interchange Format (ATIF)."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import Call, Message, Turn
from complexmcp.core.values import Json
from complexmcp.experiments.run_view import RunView
from complexmcp.rendering.frames import ImageFile, list_image_files
from complexmcp.reports.exports import (
    as_text,
    describe_episode,
    find_model,
    make_portable,
    parse_object,
    was_answered,
    write_atomically,
)
from complexmcp.runner.episode import Episode

SCHEMA_VERSION = "ATIF-v1.8"
_IMAGE_FOLDER = "images"


def write_trajectories(view: RunView, folder: Path) -> None:
    """Write a file for each episode. A folder that would end up mixing two runs is refused."""
    rows = view.df.reindex(columns=["agent", "seed"]).itertuples(index=False)
    names = [_name_file(number, *row) for number, row in enumerate(rows)]
    if others := sorted({file.name for file in folder.glob("*.json")} - set(names)):
        raise ScenarioError(f"{folder}: it holds other files, such as {others[0]}; give a new one")
    for name, (cell, trial, episode) in zip(names, view.load_episodes(), strict=True):
        version = view.header.agents.get(episode.agent, "unknown")
        steps = _list_steps(episode)
        data = make_portable(_build_trajectory(cell, trial, episode, version, steps))
        for image in (image for step in steps for use in step.uses for image in use.images):
            with write_atomically(folder / _IMAGE_FOLDER / image.name) as temporary:
                temporary.write_bytes(image.data)
        with write_atomically(folder / name) as temporary:
            temporary.write_text(json.dumps(data, indent=2) + "\n", encoding="ascii")


def _name_file(number: int, agent: str, seed: int) -> str:
    return f"{number:05}-{re.sub(r'[^A-Za-z0-9_]+', '-', agent)[:60]}-seed-{seed}.json"


def _build_trajectory(
    cell: Mapping[str, Json], trial: int, episode: Episode, version: str, steps: "list[_Step]"
) -> Json:
    model, usage = find_model(episode), episode.usage
    facts = describe_episode(cell, trial, episode)
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": "-".join(map(str, [*cell.values(), episode.seed, trial, episode.digest])),
        "agent": _drop_none(name=episode.agent, version=version, model_name=model and model[1]),
        "steps": [step.dump(number) for number, step in enumerate(steps, 1)],
        "final_metrics": _drop_none(
            total_prompt_tokens=usage and usage.input_tokens,
            total_completion_tokens=usage and usage.output_tokens,
            total_cost_usd=usage and usage.cost_usd,
            total_steps=len(steps),
            extra=dict(episode.metrics),
        ),
        "extra": facts | {"why_failed": episode.why_failed, "repro": episode.repro},
    }


@dataclass
class _ToolUse:
    """A tool use joins what was asked for with the call that was made, if there was one."""

    name: str
    arguments: dict[str, Json]
    call: Call | None = None
    shown: str | None = None
    """The result as a model was shown it."""

    @property
    def result(self) -> str | None:
        if self.shown is None and self.call and was_answered(self.call):
            return self.call.text
        return self.shown

    @cached_property
    def images(self) -> list[ImageFile]:
        return list_image_files(self.call) if self.call else []

    @property
    def content(self) -> Json:
        """Return the result as text or, if it has images, as parts that name their files."""
        parts = [
            {
                "type": "image",
                "source": {"media_type": it.media_type, "path": f"{_IMAGE_FOLDER}/{it.name}"},
            }
            for it in self.images
        ]
        return [{"type": "text", "text": self.result or ""}, *parts] if parts else self.result


@dataclass(slots=True)
class _Step:
    """A step is a message, with the tools that it used."""

    source: str
    message: str
    at_s: float
    turn: Turn | None = None
    uses: list[_ToolUse] = field(default_factory=list)

    def dump(self, number: int) -> Json:
        turn, calls, results = self.turn, [], []
        for place, use in enumerate(self.uses, 1):
            name = f"call_{number}_{place}"
            calls.append(
                {"tool_call_id": name, "function_name": use.name, "arguments": use.arguments}
            )
            extra = use.call and _drop_none(
                outcome=use.call.outcome, status=use.call.status, fault=use.call.fault
            )
            results.append(_drop_none(source_call_id=name, content=use.content, extra=extra))
        metrics = turn and _drop_none(
            prompt_tokens=turn.input_tokens,
            completion_tokens=turn.output_tokens,
            cost_usd=turn.cost_usd,
        )
        return _drop_none(
            step_id=number,
            source=self.source,
            message=self.message,
            tool_calls=calls or None,
            observation={"results": results} if results else None,
            metrics=metrics,
            llm_call_count=1 if turn else None,
            extra=_drop_none(at_s=self.at_s, speaker=turn and turn.speaker),
        )


def _list_steps(episode: Episode) -> list[_Step]:
    """Return a step for each turn of a model, or else for each instant at which calls were made."""
    steps = [] if episode.turns else [_Step("user", episode.task.description, 0.0)]
    latest: dict[str, _Step] = {}
    for event in episode.events:
        if isinstance(event, Turn):
            *new, reply = event.messages
            for message in new:
                if not _add_result(latest.get(event.speaker), message):
                    source = "system" if message.role == "system" else "user"
                    steps.append(_Step(source, message.text, event.at_s))
            uses = [_ToolUse(name, parse_object(text)) for name, text in reply.calls]
            latest[event.speaker] = _Step("agent", reply.text, event.at_s, event, uses)
            steps.append(latest[event.speaker])
        elif isinstance(event, Call):
            _add_call(steps, [use for step in latest.values() for use in step.uses], event)
    if episode.solution and not episode.turns:
        end_s = episode.review.end.at_s
        steps.append(_Step("agent", as_text(episode.solution.answer) or "", end_s))
    return steps


def _add_result(step: _Step | None, message: Message) -> bool:
    """Give a message to the tool use that it answers, and return whether there is one."""
    for use in step.uses if step and message.role == "tool" else ():
        if use.name == message.tool and use.shown is None:
            use.shown = message.text
            return True
    return False


def _add_call(steps: list[_Step], asked: list[_ToolUse], call: Call) -> None:
    """Give a call to the tool use that asked for it, or else to a step with no model's turn."""
    made = _ToolUse(call.tool, parse_object(call.arguments_json), call)
    if waiting := [use for use in asked if use.name == call.tool and not use.call]:
        min(waiting, key=lambda use: use.arguments != made.arguments).call = call
        return
    last = steps[-1] if steps else None
    if not last or last.turn or not last.uses or last.at_s != call.started_s:
        steps.append(_Step("agent", "", call.started_s))
    steps[-1].uses.append(made)


def _drop_none(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}
