"""This module offers a scenario to Inspect, as the task `complexmcp/scenario`."""

from functools import partial

from anyio.to_thread import run_sync

from complexmcp.api.resolve import resolve_scenario
from complexmcp.core.content import list_images
from complexmcp.core.errors import EndEpisode, InfraError, needs_extra
from complexmcp.llm.schemas.inlining import inline
from complexmcp.mcp_server.server import SUBMIT
from complexmcp.runner.episode import Episode
from complexmcp.training.rollout import Rollout, take_seeds
from complexmcp.training.splits import Split

with needs_extra("inspect"):
    from inspect_ai import Task, task
    from inspect_ai.dataset import Sample
    from inspect_ai.model import (
        ChatMessageSystem,
        ChatMessageTool,
        ChatMessageUser,
        Content,
        ContentImage,
        ContentText,
        get_model,
    )
    from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
    from inspect_ai.solver import Generate, Solver, TaskState, solver
    from inspect_ai.tool import ToolCall, ToolCallError, ToolInfo, ToolParams
    from inspect_ai.util import LimitExceededError

INSTRUCTIONS = f"Do the task with the tools, then call {SUBMIT.name}."
MAX_REMINDERS = 2
"""A model that calls nothing after this many reminders in a row has stalled."""

_RECORD = "complexmcp:episode"
_ENDINGS = {
    "model_length": partial(EndEpisode, "context_limit"),
    "max_tokens": partial(EndEpisode, "output_limit"),
    "content_filter": partial(EndEpisode, "model_refusal"),
}
"""The stop reasons that end an episode."""

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types that providers take. Inspect passes a file on as it is."""


@task(name="scenario")
def scenario_task(
    scenario: str = "storm", seeds: int = 20, split: Split = "test", tools: int | None = None
) -> Task:
    """Return a task with a sample for each of the split's first `seeds` seeds."""
    compiled = resolve_scenario(scenario)
    samples = [
        Sample(each.description, id=str(seed), metadata={"seed": seed, "task": each.name})
        for seed in take_seeds(seeds, split)
        for each in [compiled.described_task(seed)]
    ]
    return Task(
        samples,
        solver=episode_solver(scenario, tools),
        scorer=episode_score(),
        metadata={"fingerprint": compiled.fingerprint},
    )


@solver
def episode_solver(scenario: str, tools: int | None = None) -> Solver:
    """Return a solver that makes the calls itself, since Inspect would drop bad ones uncounted."""
    compiled = resolve_scenario(scenario)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        seed, label = state.metadata["seed"], str(state.model)
        rollout = await run_sync(partial(Rollout, compiled, seed, tools, label=label))
        try:
            state.user_prompt.text = rollout.description  # Only now is a workspace's path known.
            state.messages.insert(0, ChatMessageSystem(content=INSTRUCTIONS))
            await _converse(state, rollout)
        except LimitExceededError:
            rollout.finish(EndEpisode("budget_limit"))
            raise
        except Exception as error:  # With `score_on_error`, Inspect goes on to the scorer.
            rollout.finish(InfraError(f"{type(error).__name__}: {error}"))
            raise
        finally:
            state.store.set(_RECORD, _dump_episode(rollout.finish()))
        return state

    return solve


@scorer(metrics={"score": [mean(), stderr()], "success": [mean(), stderr()]})
def episode_score() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        if not (record := state.store.get(_RECORD)):
            raise ValueError("no episode was run; this scorer needs the task's own solver")
        metrics = record["metrics"]
        if metrics["score"] is None:
            return Score.unscored(explanation=record["error"], metadata=record)
        return Score(
            value={"score": metrics["score"], "success": float(metrics["success"])},
            explanation="\n".join(record["why_failed"]),
            metadata=record,
        )

    return score


async def _converse(state: TaskState, rollout: Rollout) -> None:
    silent_turns = 0
    while not rollout.episode and silent_turns <= MAX_REMINDERS:
        if silent_turns:
            state.messages.append(ChatMessageUser(content=INSTRUCTIONS))
        state.output = await get_model().generate(state.messages, _offer_tools(rollout))
        if ending := _ENDINGS.get(state.output.stop_reason):
            await run_sync(rollout.finish, ending())
            return
        state.messages.append(state.output.message)
        calls = state.output.message.tool_calls or []
        for call in calls:
            state.messages.append(await run_sync(_make_call, rollout, call))
        silent_turns = 0 if calls else silent_turns + 1
        await run_sync(rollout.end_turn)


def _offer_tools(rollout: Rollout) -> list[ToolInfo]:
    return [
        ToolInfo(
            name=tool.name,
            description=tool.description or "",
            parameters=ToolParams.model_validate(inline(tool.input_schema)),
        )
        for tools in (rollout.tools, [SUBMIT])
        for tool in tools
    ]


def _make_call(rollout: Rollout, call: ToolCall) -> ChatMessageTool:
    if call.parse_error:
        result = rollout.reject(call.parse_error)
    elif call.function == SUBMIT.name:
        result = rollout.submit(call.arguments)
    else:
        result = rollout.call(call.function, call.arguments)
    error = ToolCallError("unknown", result.text) if result.is_error else None
    images = [
        ContentImage(image=f"data:{kind};base64,{it}")
        for kind, it in list_images(result.content)
        if it and kind in _IMAGE_TYPES
    ]
    blocks: list[Content] = [ContentText(text=result.text), *images]
    return ChatMessageTool(
        content=blocks if images else result.text,
        tool_call_id=call.id,
        function=call.function,
        error=error,
    )


def _dump_episode(episode: Episode) -> dict[str, object]:
    return {
        "metrics": dict(episode.metrics),
        "ended_by": episode.ended_by,
        "why_failed": episode.why_failed,
        "digest": episode.digest,
        "error": episode.error,
    }
