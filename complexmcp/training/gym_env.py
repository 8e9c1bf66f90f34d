"""This module offers a scenario to Gymnasium, with JSON text for observations and actions."""

import json
from typing import Any, Literal, TypeAlias, get_args

from complexmcp.api.resolve import ScenarioLike, resolve_scenario
from complexmcp.api.running import to_int
from complexmcp.core.agent import ToolResult
from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.runner.episode import Episode
from complexmcp.scenario.section import unknown
from complexmcp.training.gym_space import AsciiText
from complexmcp.training.rollout import Rollout, dump_tools, get_seeds
from complexmcp.training.splits import Split

with needs_extra("gym"):
    import gymnasium

RewardMode: TypeAlias = Literal["final", "subgoal"]

SUBGOAL_WEIGHT = 0.2
"""What the score gives for every step achieved in an episode that does not succeed."""

MAX_OBSERVATION_CHARS = 4_000_000
MAX_ACTION_CHARS = 4_000
"""The longest action that the space samples. `step` reads any string."""

_ACTIONS = (
    'An action is {"tool": NAME, "arguments": {...}}, '
    'or {"answer": {...}, "status": "done", "blocked" or "refused"}.'
)


class GymEnv(gymnasium.Env[str, str]):
    """This Gymnasium environment runs a scenario. An episode's rewards add up to its score.

    Args:
        scenario: A bundled name, a path, a dict or a `Scenario`.
        split: Whose seeds `reset` draws from.
        reward: `final` pays at the end. `subgoal` pays in advance for each golden step or
            activity of a process, and settles the difference at the end.
        tools: How many tools are listed at the start. The default is the scenario's.
        render_mode: Only None, since the observations are already text.
    """

    def __init__(
        self,
        scenario: ScenarioLike = "storm",
        *,
        split: Split = "train",
        reward: RewardMode = "final",
        tools: int | None = None,
        render_mode: None = None,
    ) -> None:
        if reward not in get_args(RewardMode):
            raise ScenarioError(f"reward: {unknown('mode', str(reward), get_args(RewardMode))}")
        if render_mode is not None:
            raise ScenarioError(
                f"render_mode: expected None, not {render_mode!r}; print the observations instead"
            )
        self.observation_space = AsciiText(MAX_OBSERVATION_CHARS)
        self.action_space = AsciiText(MAX_ACTION_CHARS)
        self._compiled = resolve_scenario(scenario)
        self._seeds = get_seeds(split)
        self._pays_subgoals = reward == "subgoal"
        self._tools = tools
        self._rollout: Rollout | None = None
        self._paid = 0.0

    @property
    def episode(self) -> Episode | None:
        """Return the finished episode, from its last step until the next `reset`, or else None."""
        return self._rollout.episode if self._rollout else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start an episode. `seed` seeds the draws from the split.

        `options={"seed": n}` picks one of the split's episodes. In a campaign,
        `options={"next": True}` starts the episode after the last one, with its memory.
        """
        super().reset(seed=seed)
        self._rollout = rollout = self._start(options or {})
        self._paid = 0.0
        seen = {
            "task": rollout.description,
            "actions": _ACTIONS,
            "tools": dump_tools(rollout.tools),
        }
        return _encode_observation(seen), {"seed": rollout.seed}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Take an action. An answer terminates the episode, and any other ending truncates it."""
        rollout = self._rollout
        if not rollout or rollout.episode:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset() first")
        tools_before = rollout.tools
        result = _act(rollout, action)
        seen, content = _dump_result(result), result.content
        if any(block.get("type") != "text" for block in content):
            seen["content"] = content
        if rollout.tools != tools_before:
            seen["tools"] = dump_tools(rollout.tools)
        rollout.end_turn()
        if not (episode := self.episode):
            earned = SUBGOAL_WEIGHT * rollout.measure_progress() if self._pays_subgoals else 0.0
            return _encode_observation(seen), self._pay_up_to(earned), False, False, {}
        score, answered = episode.metrics.score, episode.ended_by == "answer"
        info = {"score": score, "success": episode.metrics.success, "ended_by": episode.ended_by}
        return (
            _encode_observation(seen),
            self._pay_up_to(score or 0.0),
            answered,
            not answered,
            info,
        )

    def render(self) -> None:
        """Do nothing, as Gymnasium asks of an environment with no render mode."""

    def close(self) -> None:
        if self._rollout:
            self._rollout.finish()

    def _start(self, options: dict[str, Any]) -> Rollout:
        for key in options:
            if key not in ("seed", "next"):
                raise ScenarioError(f"options: {unknown('key', str(key), ['seed', 'next'])}")
        if options.get("next"):
            if not self._rollout or "seed" in options:
                raise ScenarioError("options: next follows an earlier reset, and keeps its seed")
            return self._rollout.start_next()
        chosen = self._choose_seed(options)
        self.close()
        return Rollout(self._compiled, chosen, self._tools, label="gymnasium")

    def _choose_seed(self, options: dict[str, Any]) -> int:
        seeds = self._seeds
        if "seed" not in options:
            return int(self.np_random.integers(seeds.start, seeds.stop))
        if (seed := to_int("seed", options["seed"])) not in seeds:
            raise ScenarioError(f"seed: {seed} is outside the split, {seeds[0]} to {seeds[-1]}")
        return seed

    def _pay_up_to(self, total: float) -> float:
        reward, self._paid = total - self._paid, total
        return reward


def _act(rollout: Rollout, action: str) -> ToolResult:
    try:
        parsed = json.loads(action)
    except (ValueError, RecursionError):
        parsed = None
    match parsed:
        case {"tool": str(name), **rest} if rest.keys() <= {"arguments"}:
            return rollout.call(name, rest.get("arguments"))
        case {"answer": _} | {"status": _}:
            return rollout.submit(parsed)
        case _:
            return rollout.reject(_ACTIONS)


def _dump_result(result: ToolResult) -> dict[str, Any]:
    if result.is_error:
        wait_s = result.retry_after_s
        return {"error": result.text, "status": result.status, "retry_after_s": wait_s}
    return {"result": result.text if result.data is None else result.data}


def _encode_observation(seen: dict[str, Any]) -> str:
    """Encode as ASCII JSON, whose escapes keep any language inside the space and lose nothing."""
    text = json.dumps(seen, ensure_ascii=True)
    if len(text) > MAX_OBSERVATION_CHARS:
        return json.dumps({"clipped": text[: MAX_OBSERVATION_CHARS // 3]})
    return text


gymnasium.register("ComplexMCP-v0", entry_point=f"{__name__}:GymEnv")
