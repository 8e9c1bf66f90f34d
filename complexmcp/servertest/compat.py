"""`complexmcp compat` tries each model with each server on each query, and assigns any blame."""

import asyncio
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

from complexmcp.core.errors import EndEpisode, ScenarioError
from complexmcp.core.trace import Turn
from complexmcp.core.values import Json
from complexmcp.llm.conversation import Conversation
from complexmcp.llm.models import BadKey, Model, ModelError, SchemaRejected, UnknownModel, WrongApi
from complexmcp.rendering.html import write
from complexmcp.servertest.config import Config, ModelEntry, collect_secrets, open_entry
from complexmcp.servertest.targets import Target
from complexmcp.servertest.tools import Blame, CallbackHooks, CallPrinter, ServerCall, ServerTools
from complexmcp.terminal.output import print_json, print_table, printable, warn

_HEADERS = ("model", "server", "verdict", "passed", "calls ok", "tokens", "USD", "first token")


@dataclass(frozen=True, slots=True)
class TrialProblem:
    """A problem says what went wrong in a trial, and who is to blame."""

    blame: Blame
    text: str


@dataclass(slots=True)
class Trial:
    """A trial puts one query to a model, in a new conversation with a newly started server."""

    model: str
    server: str
    query: str
    answer: str | None = None
    turns: list[Turn] = field(default_factory=list)
    calls: list[ServerCall] = field(default_factory=list)
    problems: list[TrialProblem] = field(default_factory=list)
    """The problems in the order that they arose. The first is likeliest to be the cause."""

    @property
    def outcome(self) -> Literal["ok", "no_call", "failed"]:
        return "failed" if self.problems else "ok" if self.calls else "no_call"

    @property
    def blame(self) -> Blame | None:
        return self.problems[0].blame if self.problems else None

    def note(self, blame: Blame, text: str) -> None:
        if not any(
            known.text.endswith(text) or text.endswith(known.text) for known in self.problems
        ):
            self.problems.append(TrialProblem(blame, text))

    def note_call(self, call: ServerCall) -> None:
        self.calls.append(call)
        if call.blame:
            self.note(call.blame, f"{call.tool}: {call.reply}")


class Matrix:
    """The matrix runs the trials one at a time, so that none slows another.

    A server that will not start is tried only once, and so is a model with a bad name or key.
    """

    def __init__(
        self,
        config: Config,
        entries: Sequence[ModelEntry],
        targets: Sequence[Target],
        max_turns: int,
        *,
        verbose: bool,
    ) -> None:
        self.verbose = verbose or config.preferences.debug
        self._config = config
        self._entries = entries
        self._targets = targets
        self._max_turns = max_turns
        self._printer = CallPrinter(targets, verbose=self.verbose, briefly=False)
        self._secrets = collect_secrets([*entries, *config.models()], config)
        self._models: dict[str, Model] = {}
        self._broken_models: dict[str, str] = {}
        self._broken_servers: dict[str, str] = {}

    def run(self, queries: Sequence[str] = ()) -> Iterator[Trial]:
        """Yield each trial as it ends. Any `queries` take the place of each server's own."""
        for target in self._targets:
            if not (queries or target.preferences.queries):
                problem = f'there is no query for "{target.name}"'
                raise ScenarioError(f"{problem}; give --query, or example_queries in the config")
        with asyncio.Runner() as runner:
            for entry in self._entries:
                self._open(entry)
                for target in self._targets:
                    for query in queries or target.preferences.queries:
                        yield self._run_trial(runner, entry, target, query)

    def _open(self, entry: ModelEntry) -> None:
        try:
            self._models[entry.title] = open_entry(entry, self._config)
        except (ModelError, ScenarioError) as error:
            self._broken_models[entry.title] = str(error)

    def _run_trial(
        self, runner: asyncio.Runner, entry: ModelEntry, target: Target, query: str
    ) -> Trial:
        trial = Trial(entry.title, target.name, query)
        if cause := self._broken_servers.get(target.name):
            trial.note("server", cause)
        if cause := self._broken_models.get(entry.title):
            trial.note("provider", cause)
        if trial.problems:
            return trial

        def on_call(call: ServerCall) -> None:
            trial.note_call(call)
            self._printer.print_call(call)

        with ServerTools(
            [target],
            entry.provider,
            self._secrets,
            on_call=on_call,
            on_failure=lambda cause: trial.note("server", cause),
        ) as tools:
            if not trial.problems and not tools.specs():
                trial.note("server", f'"{target.name}" lists no tools')
            if trial.problems:
                self._broken_servers[target.name] = trial.problems[0].text
                return trial
            conversation = Conversation(
                self._models[entry.title],
                tools=tools.specs,
                call=tools.call,
                instructions=entry.system_prompt or "",
                hooks=CallbackHooks(on_turn=trial.turns.append, on_call=on_call),
                keep_images=entry.keep_images,
                max_turns=self._max_turns,
            )
            runner.run(self._ask(conversation, trial))
        return trial

    async def _ask(self, conversation: Conversation, trial: Trial) -> None:
        try:
            trial.answer = self._secrets.redact_reply(await conversation.ask(trial.query))
        except SchemaRejected as error:
            trial.note("schema", str(error))
        except ModelError as error:
            trial.note("provider", str(error))
            if isinstance(error, BadKey | UnknownModel | WrongApi):
                self._broken_models[trial.model] = str(error)
        except EndEpisode:
            trial.note("provider", f"the model gave no answer in {self._max_turns} turns")


def run_compat(matrix: Matrix, queries: Sequence[str], *, as_json: bool, html: Path | None) -> int:
    """Run and report the trials, and return the exit code."""
    trials: list[Trial] = []
    finished = False
    with suppress(KeyboardInterrupt):  # What has been paid for is still reported.
        for trial in matrix.run(queries):
            trials.append(trial)
            if matrix.verbose or sys.stderr.isatty():
                warn(f"{_format_heading(trial)}: {trial.outcome.replace('_', ' ')}")
        finished = True
    if as_json:
        print_json(_dump_trials(trials) | ({} if finished else {"ok": False}))
    else:
        _print_report(trials)
    if html:
        warn(f"Wrote {_write_page(trials, html.expanduser())}")
    return 130 if not finished else 0 if _all_pass(trials) else 1


@dataclass(frozen=True, slots=True)
class Tally:
    """A tally holds the figures of some trials.

    A figure is None where nothing was measured, and so is a cost that is known only in part.
    """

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
        """Return the verdict. A pair that never called a tool has shown nothing, so it fails."""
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


def _tally_by_pair(trials: Sequence[Trial]) -> dict[tuple[str, str], Tally]:
    """Return a tally for each model and server."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.model, trial.server), []).append(trial)
    return {pair: tally(group) for pair, group in groups.items()}


def _all_pass(trials: Sequence[Trial]) -> bool:
    return bool(trials) and all(each.verdict == "ok" for each in _tally_by_pair(trials).values())


def _print_report(trials: Sequence[Trial]) -> None:
    pairs = _tally_by_pair(trials)
    print_table(
        _HEADERS, ([*pair, *_format_figures(each)] for pair, each in pairs.items()), "34567"
    )
    affected: dict[str, list[Trial]] = {}
    for trial in trials:
        for problem in trial.problems:
            line = f"{problem.blame}: {printable(problem.text, 400)}"
            affected.setdefault(line, []).append(trial)
    for line, (first, *others) in affected.items():
        more = f", and {len(others)} more" if others else ""
        print(f"\n{line}\n  in {_format_heading(first)}{more}")


def _format_figures(each: Tally) -> list[str]:
    return [
        f"failed: {each.verdict}" if each.blame else each.verdict,
        f"{each.passed}/{each.trials}",
        f"{each.calls_ok}/{each.calls}",
        f"{each.input_tokens + each.output_tokens:,}",
        "n/a" if each.cost_usd is None else f"{each.cost_usd:.4f}",
        "n/a" if each.first_token_ms is None else f"{each.first_token_ms:,.0f} ms",
    ]


def _format_heading(trial: Trial) -> str:
    return printable(f'{trial.model}, {trial.server}, "{printable(trial.query, 50)}"')


def _dump_trials(trials: Sequence[Trial]) -> Json:
    return {
        "ok": _all_pass(trials),
        "pairs": [
            {"model": model, "server": server, "verdict": each.verdict, **asdict(each)}
            for (model, server), each in _tally_by_pair(trials).items()
        ],
        "trials": [_dump_trial(trial) for trial in trials],
    }


def _dump_trial(trial: Trial) -> Json:
    copied = ("model", "server", "query", "outcome", "blame", "answer")
    measured = ("input_tokens", "output_tokens", "cost_usd", "first_token_ms", "tool_ms")
    figures = tally([trial])
    return {
        **{key: getattr(trial, key) for key in copied},
        **{key: getattr(figures, key) for key in measured},
        "finish_reasons": [turn.finish_reason for turn in trial.turns],
        "problems": [asdict(problem) for problem in trial.problems],
        "calls": [asdict(call) for call in trial.calls],
    }


def _write_page(trials: Sequence[Trial], file: Path) -> Path:
    rows: dict[str, dict[str, dict[str, tuple[int, Trial, Tally]]]] = {}
    for number, trial in enumerate(trials, start=1):
        row = rows.setdefault(trial.server, {}).setdefault(trial.query, {})
        row[trial.model] = number, trial, tally([trial])
    return write(
        file,
        "compat.html",
        trials=[(trial, tally([trial])) for trial in trials],
        total=tally(trials),
        pairs=_tally_by_pair(trials),
        models=list(dict.fromkeys(trial.model for trial in trials)),
        rows=rows,
    )
