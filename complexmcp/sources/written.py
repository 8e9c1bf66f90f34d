"""This source gives a task that is written out in a scenario, with or without its steps."""

import inspect
import json
import re
import shutil
import subprocess
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import to_jsonable_python

from complexmcp.backends.mcp import McpConnection
from complexmcp.backends.mcp_tools import WORKSPACE_VARIABLE
from complexmcp.core.errors import ScenarioError, ToolError, errors_from
from complexmcp.core.trace import Traits
from complexmcp.core.values import Json, Leaf, canonical, leaves, snapshot, value_contains
from complexmcp.runner.source import Evidence, SourceContext, TaskSource, Verifier, VerifierResult
from complexmcp.scenario.mcp_servers import DesktopConfig, InlineServers, McpServers
from complexmcp.scenario.model import TaskEntry
from complexmcp.scenario.section import Names, OneOrMore, Section, Text, problem_at, unknown
from complexmcp.sources.custom import refuse_unused_comparison, run_check
from complexmcp.sources.task_code import (
    CHECK_ARGUMENTS,
    SETUP_ARGUMENTS,
    Code,
    make_caller,
    run_setup,
)
from complexmcp.tasks.answers import AnswerField, Kind
from complexmcp.tasks.expressions import lift, require_values
from complexmcp.tasks.recipe import find_required
from complexmcp.tasks.task import Edge, Passed, Script, Step, Task
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState
from complexmcp.world.toolbox import Toolbox

_MAX_CHARS = 100_000
_REMOVER = ("/bin/sh", "-c", 'read _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }')
"""A shell that removes a folder when its input closes, as when this process is killed."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.+Z-]*)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOOKS_LIKE = {
    "a date": re.compile(
        rf"""(?: \d{{4}}([-/.])\d\d?\1\d\d? | \d\d?([-/.])\d\d?\2\d{{4}} | \d\d?/\d\d?/\d\d
        | (?:\d\d?(?:st|nd|rd|th)?[ ]{_MONTH} | {_MONTH}[ ]\d\d?(?:st|nd|rd|th)?),?[ ]\d{{4}}
        )(?:[T, ]+\d\d?:\d\d.*)?""",
        re.I | re.X,
    ),
    "a number": re.compile(r"[-+]?[$€£]?(?:\d[\d,]*(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?%?", re.I),
}
_ADVICE = {"a date": "write it as 2026-01-31", "a number": "write it as 1234.5, without quotes"}


def _as_json(value: object) -> Json:
    """Convert a value to JSON data. YAML has dates and sets, which JSON lacks."""
    return json.loads(snapshot(value, _MAX_CHARS))


def _as_fields(answer: object) -> dict[str, Json]:
    plain = _as_json(answer)
    fields = plain if isinstance(plain, dict) else {"answer": plain}
    if not fields:
        raise ValueError("it needs at least one field")
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        kinds = {float if type(each) is int else type(each) for each in items}
        if value is not None and (len(kinds) > 1 or kinds - {str, float, bool}):
            raise problem_at(name, "expected text, a number, a boolean or a list of one of those")
    return fields


def _as_values(given: object) -> list[Leaf]:
    plain = _as_json(given)
    values = plain if isinstance(plain, list) else [plain]
    if any(type(each) not in (str, int, float) or each == "" for each in values):
        raise ValueError("expected texts and numbers")
    return values


class WrittenStep(Section):
    """A written step is one call of a written task's golden path."""

    id: Text | None = None
    tool: str
    arguments: Annotated[dict[str, Any], BeforeValidator(_as_json)] = Field(default_factory=dict)
    free: Names = ()
    after: Names = ()
    yields: Annotated[tuple[Any, ...], BeforeValidator(_as_values)] = ()
    required: bool = False


class Written(TaskEntry):
    """This entry of `tasks` states a prompt, its answer or its check, and optionally its steps."""

    name: Annotated[Text, Field(min_length=1)] = "task"
    prompt: Annotated[str, Field(min_length=1)]
    answer: Annotated[dict[str, Any], BeforeValidator(_as_fields)] = Field(default_factory=dict)
    exact: Names = ()
    steps: Annotated[tuple[WrittenStep, ...], Field(max_length=200), OneOrMore] = ()
    tools: Names = ()
    mcp_servers: McpServers | None = None
    workspace: str | None = None
    setup: Code | None = None
    check: Code | None = None
    start_early: bool = False
    """True if its setup and servers share nothing with another episode's."""

    @property
    def is_cacheable(self) -> bool:  # type: ignore[override]
        return not (self.setup or self.check)

    @property
    def step_ids(self) -> list[str]:
        return [step.id or f"s{number}" for number, step in enumerate(self.steps, start=1)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not (self.answer or self.check):
            raise problem_at("answer", "this key is required, unless the task has a check")
        if stray := [name for name in self.exact if name not in self.answer]:
            raise problem_at("exact", unknown("field", stray[0], self.answer))
        ids = self.step_ids
        for at, step in enumerate(self.steps):
            if ids[at] in ids[:at]:
                raise problem_at(f"steps[{at}].id", f'an earlier step is "{ids[at]}" too')
            if stray := [name for name in step.free if name not in step.arguments]:
                problem = f'"{stray[0][:80]}" is not among its arguments'
                raise problem_at(f"steps[{at}].free", problem)
            if stray := [each for each in step.after if each not in ids[:at]]:
                problem = f'no earlier step has the id "{stray[0][:80]}"'
                raise problem_at(f"steps[{at}].after", problem)
        return self

    def within(self, folder: Path) -> Self:
        servers = self.mcp_servers and self.mcp_servers.within(folder)
        workspace = self.workspace and str(folder / Path(self.workspace).expanduser())
        setup, check = (each and each.within(folder) for each in (self.setup, self.check))
        joined = {"mcp_servers": servers, "workspace": workspace, "setup": setup, "check": check}
        return self.model_copy(update=joined)

    def with_objects(self, written: dict[str, Any]) -> dict[str, Any]:
        code = {"setup": self.setup, "check": self.check}
        return written | {key: each for key, each in code.items() if each and each.given}

    def __hash__(self) -> int:
        return hash(canonical(self.model_dump(mode="json")))


@dataclass(frozen=True)
class WrittenSource(TaskSource[Written]):
    """This source makes a `Task` of a written entry, and gives it its servers and workspace."""

    entry_type = Written
    is_fixed = True

    code_hash: str = ""

    @classmethod
    def open(cls, entry: Written, context: SourceContext) -> Sequence[Self]:
        for warning in _find_misread_answers(entry):
            warnings.warn(f"task {entry.name}: {warning}", stacklevel=2)
        texts = [each.read_source() for each in (entry.setup, entry.check) if each]
        code_hash = blake2b(canonical(texts).encode(), digest_size=8).hexdigest() if texts else ""
        return [cls(entry, code_hash)]

    @property
    def revision(self) -> str:
        return self.code_hash

    def find_missing(self) -> Sequence[str]:
        """Load its code, so that a mistake there is refused before any episode starts."""
        self._list_arguments("setup")
        self._list_arguments("check")
        return ()

    def make_task(self, seed: int, context: SourceContext) -> Task:
        seeded = context.initial_state(seed)
        return _make_task(self.entry, seeded, context.catalogue.toolbox, self._real_tools(context))

    @property
    def mcp_servers(self) -> InlineServers | DesktopConfig | None:
        return self.entry.mcp_servers

    @property
    def starts_early(self) -> bool:
        return self.entry.start_early

    @contextmanager
    def make_workspace(self) -> Iterator[Path | None]:
        entry, workspace, for_setup = self.entry, None, self._list_arguments("setup")
        with ExitStack() as stack:
            if entry.workspace or "workspace" in [*for_setup, *self._list_arguments("check")]:
                workspace = stack.enter_context(_make_folder(entry.workspace))
            if entry.setup and "call" not in for_setup:
                stack.enter_context(run_setup(entry.setup, workspace=workspace))
            yield workspace

    def prepare_servers(
        self, servers: Sequence[McpConnection], workspace: Path | None
    ) -> AbstractContextManager[object]:
        if self.entry.setup and "call" in self._list_arguments("setup"):
            return run_setup(self.entry.setup, workspace=workspace, call=make_caller(servers))
        return nullcontext()

    @property
    def verifier(self) -> Verifier | None:
        return self._check if self.entry.check else None

    def _check(self, evidence: Evidence) -> VerifierResult:
        assert self.entry.check
        call = make_caller([*evidence.servers.values()])
        run = partial(self.entry.check.run, workspace=evidence.workspace, call=call)
        return run_check(lambda solution: run(solution=solution), evidence)

    def _list_arguments(self, key: str) -> list[str]:
        """Return the arguments that its `setup` or its `check` takes."""
        if not (code := getattr(self.entry, key)):
            return []
        with errors_from(f"task {self.entry.name}: {key}"):
            if inspect.isasyncgenfunction(function := code.load()):
                raise ScenarioError("an async function cannot yield here; write it with def")
            if key == "check" and inspect.isgeneratorfunction(function):
                raise ScenarioError("a check cannot yield; put any teardown in setup")
            if key == "check":
                refuse_unused_comparison(function)
            return [*code.list_arguments(SETUP_ARGUMENTS if key == "setup" else CHECK_ARGUMENTS)]

    def _real_tools(self, context: SourceContext) -> set[str]:
        """Return the steps' tools that real servers have.

        A desktop config is not read here, so beside one a step is real unless `tools` names it.
        """
        entry, known = self.entry, context.catalogue.toolbox.tools
        wanted = [each for each in (context.scenario.mcp_servers, entry.mcp_servers) if each]
        return {
            step.tool
            for step in entry.steps
            for servers in wanted
            if step.tool not in entry.tools
            and (
                step.tool not in known
                or not isinstance(servers, InlineServers)
                or known[step.tool].server in servers.root
            )
        }


def _make_task(
    entry: Written, seeded: InitialState, toolbox: Toolbox, real: Collection[str]
) -> Task:
    """Make the task. `real` names the real servers' tools, and all other steps are run here."""
    world, steps = World(seeded), []
    for at, (step_id, given) in enumerate(zip(entry.step_ids, entry.steps, strict=True)):
        try:
            if given.tool in real:
                steps.append(_make_real_step(step_id, given))
            else:
                steps.append(_run_simulated_step(step_id, given, world, toolbox))
        except (ToolError, ScenarioError) as error:
            problem = error.message if isinstance(error, ToolError) else error
            where = f"task {entry.name}, seed {seeded.seed}: steps[{at}]"
            raise ScenarioError(f"{where}: {problem}") from None
    simulated = [*entry.tools, *(step.tool for step in steps if step.tool not in real)]
    fields = [
        AnswerField(name, "id" if name in entry.exact else _kind_of(value), value)
        for name, value in entry.answer.items()
    ]
    if any(
        each.kind == "id" and _kind_of(each.expected) in ("number", "boolean") for each in fields
    ):
        raise ScenarioError(f"task {entry.name}: exact: only text can be exact; put it in quotes")
    if entry.workspace and not Path(entry.workspace).is_dir():
        raise ScenarioError(f"task {entry.name}: workspace: {entry.workspace} is not a folder")
    asked = ", ".join(each.describe() for each in fields)
    request = f"\n\nAnswer with a JSON object: {asked}." if fields else ""
    named = [step.id for step, given in zip(steps, entry.steps, strict=True) if given.required]
    return Task(
        name=entry.name,
        description=entry.prompt.strip() + request,
        steps=tuple(steps),
        edges=tuple(_find_edges(entry, steps)),
        answer_fields=tuple(fields),
        tools=tuple(
            sorted({*real, *(n for each in simulated for n in toolbox.with_partners(each))})
        ),
        embedded=tuple(dict.fromkeys(value for step in steps for value in step.yields)),
        real_tools=tuple(sorted(real)),
        required=find_required(steps, named),
        scorer="golden_path" if steps else "answer" if fields else "custom",
        script=_make_script(entry, steps) if steps else None,
    )


def _kind_of(value: Json) -> Kind:
    items = value if isinstance(value, list) else [value]
    if not items or value is None:
        return "text"
    if isinstance(items[0], str):
        return "date" if all(map(_is_date, items)) else "text"
    return "boolean" if isinstance(items[0], bool) else "number"


def _find_misread_answers(entry: Written) -> Iterator[str]:
    """Yield a warning for each field that is compared as text, but looks like something else."""
    for name, value in entry.answer.items():
        items = value if isinstance(value, list) else [value]
        if name in entry.exact or _kind_of(value) != "text" or not value:
            continue
        for kind, pattern in _LOOKS_LIKE.items():
            if all(pattern.fullmatch(each.strip()) for each in items):
                yield (
                    f"answer.{name} looks like {kind} but is read as text, so no other spelling "
                    f"will pass; {_ADVICE[kind]}, or name it in exact"
                )


def _is_date(text: str) -> bool:
    """A code such as 1234-56-78 only looks like one."""
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return bool(_DATE.fullmatch(text))


def _make_real_step(step_id: str, given: WrittenStep) -> Step:
    """Make a real server's step, whose reply and changes cannot be known beforehand."""
    request = {name: value for name, value in given.arguments.items() if name not in given.free}
    return Step(
        step_id, given.tool, canonical(given.arguments), request, Traits(), "null", given.yields
    )


def _run_simulated_step(step_id: str, given: WrittenStep, world: World, toolbox: Toolbox) -> Step:
    if given.free:
        raise ScenarioError("a simulated tool's changes are graded, so no argument can be free")
    tool, mark = toolbox.get(given.tool), len(world.journal)
    validated = tool.validate(arguments_json := canonical(given.arguments))
    reply_json = str(tool.run(world, validated))
    reply = json.loads(reply_json)
    for value in given.yields:
        verbatim = not isinstance(value, str) or value in reply_json or value in leaves(reply)
        if not (verbatim and value_contains(reply, value)):
            raise ScenarioError(f"its reply does not hold {value!r}")
    return Step(
        id=step_id,
        tool=tool.name,
        arguments_json=arguments_json,
        request=to_jsonable_python({name: validated[name] for name in given.arguments}),
        traits=tool.traits,
        reply_json=reply_json,
        yields=given.yields,
        changes=world.changes_since(mark),
        left_open=tuple(name for name in tool.parameters if name not in given.arguments),
        fallbacks=toolbox.fallbacks.get(tool.name, ()),
        batches=toolbox.batches.get(tool.name, ()),
    )


def _find_edges(entry: Written, steps: Sequence[Step]) -> Iterator[Edge]:
    """Yield edges to each step from its `after` steps and the first producers of its values."""
    for at, (step, given) in enumerate(zip(steps, entry.steps, strict=True)):
        edges = {producer: Edge(producer, step.id, "state") for producer in given.after}
        first = {value: each.id for each in reversed(steps[:at]) for value in each.yields}
        for producer in steps[:at]:
            if passed := tuple(
                Passed(name, value, in_text=argument != value)
                for value in producer.yields
                for name, argument in step.request.items()
                if first[value] == producer.id and value_contains(argument, value)
            ):
                values = tuple(dict.fromkeys(each.value for each in passed))
                edges[producer.id] = Edge(producer.id, step.id, "data", values, passed)
        yield from edges.values()


def _make_script(entry: Written, steps: Sequence[Step]) -> Script:
    """Make a script that gives the answer only if each reply held its step's yields."""
    required = {step.id: [*_drop_workspace(step.yields)] for step in steps}
    answer = require_values(entry.answer, required)
    return Script({step.id: lift(step.arguments) for step in steps}, answer)


def _drop_workspace(values: Sequence[Leaf]) -> Iterator[Leaf]:
    """Yield the values' parts around `${workspaceFolder}`, for which a reply has the true path."""
    for value in values:
        yield from (
            filter(None, value.split(WORKSPACE_VARIABLE)) if isinstance(value, str) else [value]
        )


@contextmanager
def _make_folder(original: str | None) -> Iterator[Path]:
    """Make an empty folder, or a copy of `original`, that does not outlive this process."""
    with ExitStack() as stack:
        fresh = (folder := TemporaryDirectory(prefix="complexmcp-")).name
        remover = subprocess.Popen([*_REMOVER, fresh], stdin=subprocess.PIPE, process_group=0)
        stack.callback(remover.communicate, b"\n")
        stack.push(folder)
        if original:
            shutil.copytree(original, fresh, dirs_exist_ok=True)
        yield Path(fresh).resolve()
