"""Models x servers x queries: each trial, and where the blame lies if it fails."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from complexmcp.errors import Ended, ScenarioError
from complexmcp.llm.compat.config import Config, ModelEntry
from complexmcp.llm.compat.keys import open_entry, secrets_of
from complexmcp.llm.compat.listener import Listener
from complexmcp.llm.compat.targets import Target
from complexmcp.llm.compat.toolbox import Blame, Call, Toolbox
from complexmcp.llm.conversation import Conversation
from complexmcp.llm.models import BadKey, Model, ModelError, SchemaRejected, UnknownModel
from complexmcp.trace import Turn


@dataclass(frozen=True, slots=True)
class Problem:
    blame: Blame
    text: str


@dataclass(slots=True)
class Trial:
    """One query, in a new conversation, with a newly started server."""

    model: str
    server: str
    query: str
    answer: str | None = None
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """In the order that they arose. The first is likeliest to be the cause."""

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
            self.problems.append(Problem(blame, text))

    def note_call(self, call: Call) -> None:
        self.calls.append(call)
        if call.blame:
            self.note(call.blame, f"{call.tool}: {call.reply}")


class Matrix:
    """Trials run one at a time, so that none slows another.

    A server that will not start is tried only once, and so is a model with a bad name or key.
    """

    def __init__(
        self,
        config: Config,
        entries: Sequence[ModelEntry],
        *,
        max_turns: int,
        on_call: Callable[[Call], object],
    ) -> None:
        self._config = config
        self._entries = entries
        self._max_turns = max_turns
        self._on_call = on_call
        self._secrets = secrets_of([*entries, *config.models()], config)
        self._models: dict[str, Model] = {}
        self._broken_models: dict[str, str] = {}
        self._broken_servers: dict[str, str] = {}

    def run(self, targets: Sequence[Target], queries: Sequence[str] = ()) -> Iterator[Trial]:
        """`queries` take the place of each server's own."""
        for target in targets:
            if not (queries or target.preferences.queries):
                problem = f'there is no query for "{target.name}"'
                raise ScenarioError(f"{problem}; give --query, or example_queries in the config")
        with asyncio.Runner() as runner:
            for entry in self._entries:
                self._open(entry)
                for target in targets:
                    for query in queries or target.preferences.queries:
                        yield self._try(runner, entry, target, query)

    def _open(self, entry: ModelEntry) -> None:
        try:
            self._models[entry.title] = open_entry(entry, self._config)
        except (ModelError, ScenarioError) as error:
            self._broken_models[entry.title] = str(error)

    def _try(self, runner: asyncio.Runner, entry: ModelEntry, target: Target, query: str) -> Trial:
        trial = Trial(entry.title, target.name, query)
        if cause := self._broken_servers.get(target.name):
            trial.note("server", cause)
        if cause := self._broken_models.get(entry.title):
            trial.note("provider", cause)
        if trial.problems:
            return trial

        def on_call(call: Call) -> None:
            trial.note_call(call)
            self._on_call(call)

        with Toolbox(
            [target],
            entry.provider,
            self._secrets,
            on_call=on_call,
            on_failure=lambda cause: trial.note("server", cause),
        ) as toolbox:
            if not trial.problems and not toolbox.specs():
                trial.note("server", f'"{target.name}" lists no tools')
            if trial.problems:
                self._broken_servers[target.name] = trial.problems[0].text
                return trial
            conversation = Conversation(
                self._models[entry.title],
                tools=toolbox.specs,
                call=toolbox.call,
                instructions=entry.system_prompt or "",
                witness=Listener(on_turn=trial.turns.append, on_call=on_call),
                max_turns=self._max_turns,
            )
            runner.run(self._ask(conversation, trial))
        return trial

    async def _ask(self, conversation: Conversation, trial: Trial) -> None:
        try:
            trial.answer = self._secrets.redact(await conversation.ask(trial.query))
        except SchemaRejected as error:
            trial.note("schema", str(error))
        except ModelError as error:
            trial.note("provider", str(error))
            if isinstance(error, BadKey | UnknownModel):
                self._broken_models[trial.model] = str(error)
        except Ended:
            trial.note("provider", f"the model gave no answer in {self._max_turns} turns")
