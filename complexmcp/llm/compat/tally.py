"""The figures of a set of trials, as JSON and as a page."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from complexmcp.llm.compat.trials import Trial
from complexmcp.reports.templating import write
from complexmcp.values import Json


@dataclass(frozen=True, slots=True)
class Tally:
    """A figure is None where nothing was measured, and so is a cost that is known only in part."""

    trials: int
    passed: int
    failed: int
    calls: int
    calls_ok: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    first_token_ms: float | None
    """The median of the model's turns."""
    tool_ms: float | None
    """The median of the calls that a server answered."""
    blame: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """A pair that never called a tool has shown nothing, so it does not pass."""
        return ", ".join(self.blame) or ("ok" if self.passed else "no call")


def tally(trials: Sequence[Trial]) -> Tally:
    turns = [turn for trial in trials for turn in trial.turns]
    calls = [call for trial in trials for call in trial.calls]
    costs = [turn.cost_usd for turn in turns if turn.cost_usd is not None]
    firsts = [1000 * turn.first_token_s for turn in turns if turn.first_token_s is not None]
    latencies = [call.latency_ms for call in calls if call.latency_ms is not None]
    return Tally(
        trials=len(trials),
        passed=sum(trial.outcome == "ok" for trial in trials),
        failed=sum(trial.outcome == "failed" for trial in trials),
        calls=len(calls),
        calls_ok=sum(not call.blame for call in calls),
        input_tokens=sum(turn.input_tokens for turn in turns),
        output_tokens=sum(turn.output_tokens for turn in turns),
        cost_usd=math.fsum(costs) if turns and len(costs) == len(turns) else None,
        first_token_ms=median(firsts) if firsts else None,
        tool_ms=median(latencies) if latencies else None,
        blame=tuple(dict.fromkeys(trial.blame for trial in trials if trial.blame)),
    )


def by_pair(trials: Sequence[Trial]) -> dict[tuple[str, str], Tally]:
    """For each model and server."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.model, trial.server), []).append(trial)
    return {pair: tally(group) for pair, group in groups.items()}


def all_pass(trials: Sequence[Trial]) -> bool:
    return bool(trials) and all(each.verdict == "ok" for each in by_pair(trials).values())


def as_json(trials: Sequence[Trial]) -> Json:
    return {
        "ok": all_pass(trials),
        "pairs": [
            {"model": model, "server": server, "verdict": each.verdict, **asdict(each)}
            for (model, server), each in by_pair(trials).items()
        ],
        "trials": [_trial_json(trial) for trial in trials],
    }


def _trial_json(trial: Trial) -> Json:
    told = ("model", "server", "query", "outcome", "blame", "answer")
    measured = ("input_tokens", "output_tokens", "cost_usd", "first_token_ms", "tool_ms")
    figures = tally([trial])
    return {
        **{key: getattr(trial, key) for key in told},
        **{key: getattr(figures, key) for key in measured},
        "problems": [asdict(problem) for problem in trial.problems],
        "calls": [asdict(call) for call in trial.calls],
    }


def write_page(trials: Sequence[Trial], file: Path) -> Path:
    rows: dict[str, dict[str, dict[str, tuple[int, Trial, Tally]]]] = {}
    for number, trial in enumerate(trials, start=1):
        row = rows.setdefault(trial.server, {}).setdefault(trial.query, {})
        row[trial.model] = number, trial, tally([trial])
    return write(
        file,
        "compat.html",
        trials=[(trial, tally([trial])) for trial in trials],
        total=tally(trials),
        pairs=by_pair(trials),
        models=list(dict.fromkeys(trial.model for trial in trials)),
        rows=rows,
    )
