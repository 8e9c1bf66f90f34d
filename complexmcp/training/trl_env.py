"""This module offers a scenario to TRL's `GRPOTrainer`, without importing TRL.

TRL reads an environment's tools off its class, once, before any `reset`. Ours differ by seed and
change within an episode, so the model reads them as text and reaches them through `call_tool`.
"""

import json
import warnings
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, Literal

from complexmcp.api.resolve import ScenarioLike, resolve_scenario
from complexmcp.core.agent import ToolResult, ToolSpec
from complexmcp.core.content import list_images
from complexmcp.core.errors import EndEpisode, ScenarioError
from complexmcp.training.rollout import Rollout, dump_tools, take_seeds
from complexmcp.training.splits import Split

INSTRUCTIONS = "Do the task with the listed tools, through call_tool. Then call submit."

_LENGTH_UNKNOWN = (
    "episode_score cannot tell a reply that TRL cut short from one that gave up; pass "
    "reward_funcs=partial(episode_score, max_completion_length=N), with GRPOConfig's N"
)
_CUT_OFF = (
    "TRL cut off rollouts before they submitted, so they get no reward. The metric "
    "episodes/cut_off has their share. Raise max_completion_length, which counts tool results "
    "too, or max_tool_calling_iterations, or use a model with a longer context"
)


class TrlEnv:
    """This environment runs a scenario for TRL's `GRPOTrainer`.

    TRL offers the model each public method but `reset`, so add none that is not a tool.
    """

    rollout: Rollout
    """The latest `reset`'s rollout. A reward function gets the episode from its `finish()`."""

    def __init__(self, scenario: ScenarioLike = "storm", *, tools: int | None = None) -> None:
        self._compiled = resolve_scenario(scenario)
        self._tools = tools

    def reset(self, seed: int | None = None, **_row: object) -> str:
        """Start the episode of a dataset's row, and return the text that TRL adds to its prompt."""
        if seed is None:  # To draw one here would give the rollouts of one group different tasks.
            raise ScenarioError('the dataset needs a "seed" column; build it from prompt_rows()')
        if hasattr(self, "rollout"):
            self.rollout.finish()
        self.rollout = Rollout(self._compiled, seed, self._tools, label="trl")
        return f"{self.rollout.description}\n\nTools:\n{_format_tools(self.rollout.tools)}"

    def call_tool(self, name: str, arguments: dict[str, Any] | None = None) -> str | list[Any]:
        """Call one of the listed tools.

        Args:
            name: The tool's name.
            arguments: Its arguments, as its input schema describes them.
        """
        tools_before = self.rollout.tools
        result = self.rollout.call(name, arguments)
        changes = _describe_changes(tools_before, self.rollout.tools)
        text = "\n\n".join([_format_result(result), *changes])
        images = [image for _, data in list_images(result.content) if (image := _open_image(data))]
        return [{"type": "text", "text": text}, *images] if images else text

    def submit(
        self,
        answer: dict[str, Any] | None = None,
        status: Literal["done", "blocked", "refused"] = "done",
    ) -> str:
        """Hand in your answer. This ends the task: no tool works afterwards.

        Args:
            answer: The fields that the task names.
            status: Use blocked if it cannot be done, and refused if it must not be.
        """
        return _format_result(self.rollout.submit({"answer": answer, "status": status}))


def episode_score(
    environments: Sequence[TrlEnv],
    *,
    max_completion_length: int | None = None,
    completions: Sequence[Sequence[Mapping[str, Any]]] = (),
    completion_ids: Sequence[Sequence[int]] = (),
    log_metric: Callable[[str, float], object] | None = None,
    **_batch: object,
) -> list[float | None]:
    """Return each rollout's score, or None after an `infra_error` or if the trainer cut it off.

    Unfinished rollouts are ended first. Give `max_completion_length` as `GRPOConfig` has it, since
    TRL passes all the other arguments but not that one.
    """
    if completion_ids and max_completion_length is None:
        warnings.warn(_LENGTH_UNKNOWN, stacklevel=2)
    cut_off = {
        at
        for at, (messages, ids) in enumerate(zip(completions, completion_ids, strict=False))
        if _is_unfinished(environments[at].rollout)
        and (len(ids) == max_completion_length or _awaits_more(messages[-1]))
    }
    for at in cut_off:
        environments[at].rollout.finish(EndEpisode("output_limit"))
    if cut_off:
        warnings.warn(_CUT_OFF, stacklevel=2)
    if log_metric:
        log_metric("episodes/cut_off", len(cut_off) / len(environments))
    return [
        None if at in cut_off else each.rollout.finish().metrics.score
        for at, each in enumerate(environments)
    ]


def prompt_rows(seeds: int, split: Split = "train") -> list[dict[str, Any]]:
    """Return a row for each of the split's first `seeds` seeds, for `Dataset.from_list`."""
    return [
        {
            "prompt": [
                {"role": "system", "content": INSTRUCTIONS},
                {"role": "user", "content": ""},
            ],
            "seed": seed,
        }
        for seed in take_seeds(seeds, split)
    ]


def _is_unfinished(rollout: Rollout) -> bool:
    """Return whether the episode still runs, or only a reward function has ended it."""
    return not rollout.episode or rollout.episode.ended_by in ("stalled", "output_limit")


def _awaits_more(last_message: Mapping[str, Any]) -> bool:
    """Return whether a conversation stops at calls with no results, or results with no reply.

    TRL drops a result that does not fit. The rollout then ends in an end-of-turn token, so TRL's
    own `clipped_ratio` and `mask_truncated_completions` take it for a whole one.
    """
    return last_message["role"] == "tool" or bool(last_message.get("tool_calls"))


def _describe_changes(before: list[ToolSpec], after: list[ToolSpec]) -> Iterator[str]:
    """Yield only what changed. A whole list would use thousands of the completion's tokens."""
    names = {tool.name for tool in after}
    if removed := [tool.name for tool in before if tool.name not in names]:
        yield f"Tools that are gone: {', '.join(removed)}"
    if changed := [tool for tool in after if tool not in before]:
        yield f"New or changed tools:\n{_format_tools(changed)}"


def _open_image(data: str) -> dict[str, Any] | None:
    """Return an image in base64 as TRL's content block, or None if Pillow cannot read it."""
    import PIL.Image

    try:
        return {"type": "image", "image": PIL.Image.open(BytesIO(b64decode(data))).convert("RGB")}
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return None


def _format_tools(tools: list[ToolSpec]) -> str:
    return "\n".join(json.dumps(tool, ensure_ascii=False) for tool in dump_tools(tools))


def _format_result(result: ToolResult) -> str:
    return f"Error: {result.text}" if result.is_error else result.text
