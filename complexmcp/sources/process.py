"""This source gives a BPMN process as a task. Its machinery is imported only when it is used."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from complexmcp.core.caching import CACHED_SEEDS
from complexmcp.core.user_code import load_module, resolve_reference
from complexmcp.core.values import Json
from complexmcp.experiments.identity import identity_of
from complexmcp.processes.constructs import CONSTRUCTS, MAX_ACTIVITIES, MAX_DEPTH
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import TaskEntry
from complexmcp.scenario.section import Count, Names, Section, Text, problem_at, unknown
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.sources.custom import GivenFunction, locate_function
from complexmcp.tasks.task import Task
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import SimTool

if TYPE_CHECKING:
    from complexmcp.processes.model import Diagram
    from complexmcp.runner.process_task import ProcessDefinition, ProcessTask

MAX_CASES = 50
_IN_PACKAGE = re.compile(r"([A-Za-z_][\w.]+):([\w.-]+)")
"""A file in an installed package, as `package:file.bpmn`, has that name on every machine."""


class BindEntry(Section):
    """This entry binds an activity to a catalogue's `tool`, or to a `python` function."""

    tool: str | None = None
    python: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    free: dict[str, Any] = Field(default_factory=dict)
    result: str | None = None
    given: InstanceOf[GivenFunction] | None = Field(None, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _take_function(cls, data: Any) -> Any:
        return _take_function(data, "python")

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (self.tool is None) == (self.python is None):
            raise problem_at("tool", "give either a tool or a python function")
        return self


class GeneratedProcess(Section):
    """This section describes the diagrams to generate, of which each seed gets its own."""

    activities: Annotated[Count, Field(le=MAX_ACTIVITIES)] = 12
    depth: Annotated[Count, Field(le=MAX_DEPTH)] = 3
    constructs: Names = CONSTRUCTS

    @model_validator(mode="after")
    def _check_constructs(self) -> Self:
        for name in self.constructs:
            if name not in CONSTRUCTS:
                raise problem_at("constructs", unknown("construct", name, CONSTRUCTS))
        return self

    @property
    def name(self) -> str:
        return f"process-{self.activities}"

    def generate(self, seed: int) -> Diagram:
        from complexmcp.processes.generator import generate_diagram

        return replace(generate_diagram(seed, **dict(self)), name=self.name)


def _parse_process(given: object) -> str | GeneratedProcess:
    if isinstance(given, str | Path):
        return str(given)
    if isinstance(given, Mapping | GeneratedProcess):
        return GeneratedProcess.model_validate(given)
    raise ValueError("expected a BPMN file's path, or {activities: N}")


class ProcessEntry(TaskEntry):
    """This entry asks for a process: `{process: PATH}` or `{process: {activities: N}}`."""

    process: Annotated[str | GeneratedProcess, BeforeValidator(_parse_process)]
    pool: Text | None = None
    cases: Annotated[Count, Field(le=MAX_CASES)] = 1
    given_as: Literal["procedure", "xml"] = "procedure"
    data: str | None = None
    bind: dict[Text, BindEntry] = Field(default_factory=dict)
    conditions: dict[Text, str] = Field(default_factory=dict)
    given: InstanceOf[GivenFunction] | None = Field(None, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _take_function(cls, data: Any) -> Any:
        return _take_function(data, "data")

    @model_validator(mode="after")
    def _check_file_keys(self) -> Self:
        for key in ("pool", "data", "bind", "conditions"):
            if getattr(self, key) and not isinstance(self.process, str):
                raise problem_at(key, "it needs a file; `complexmcp process` writes one")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def find_file(self) -> Path:
        """Return the path of the BPMN file."""
        assert isinstance(self.process, str)
        if packaged := _IN_PACKAGE.fullmatch(self.process):
            return Path(load_module(packaged[1]).__file__ or "").parent / packaged[2]
        return Path(self.process).expanduser()

    def find_code(self, activity: str | None) -> str | Callable[..., Any] | None:
        """Return an activity's function, or for None that of `data`: itself, or where it is."""
        if activity is None:
            return self.given.function if self.given else self.data
        bound = self.bind[activity]
        return bound.given.function if bound.given else bound.python

    def with_objects(self, written: dict[str, Any]) -> dict[str, Any]:
        for name in (name for name, each in self.bind.items() if each.given):
            written["bind"][name]["python"] = self.find_code(name)
        return written | {"data": self.given.function} if self.given else written

    def within(self, folder: Path) -> Self:
        if not isinstance(self.process, str):
            return self
        bind = {
            name: each.model_copy(update={"python": _locate(each.python, folder)})
            for name, each in self.bind.items()
        }
        path = self.process
        if not _IN_PACKAGE.fullmatch(path):
            path = str(folder / Path(path).expanduser())
        return self.model_copy(
            update={"process": path, "data": _locate(self.data, folder), "bind": bind}
        )


@dataclass(frozen=True)
class ProcessSource(TaskSource[ProcessEntry]):
    """This source draws each seed's cases, for a file's diagram or for one that it generates."""

    entry_type = ProcessEntry
    has_own_tools = True

    definition: ProcessDefinition | None = None
    """A file is read and checked once. It is None if each seed has its own diagram."""

    @classmethod
    def open(cls, entry: ProcessEntry, context: SourceContext) -> Sequence[Self]:
        from complexmcp.runner.process_task import ProcessDefinition

        is_file = isinstance(entry.process, str)
        return [cls(entry, ProcessDefinition.read(entry, context) if is_file else None)]

    @property
    def name(self) -> str:
        process = self.entry.process
        return self.entry.find_file().stem if isinstance(process, str) else process.name

    @cached_property
    def revision(self) -> str:
        revision = self.definition.revision if self.definition else ""
        return revision + "".join(map(identity_of, self.given_code))

    @property
    def given_code(self) -> list[Callable[..., Any]]:
        return [*filter(callable, map(self.entry.find_code, (None, *self.entry.bind)))]

    def make_task(self, seed: int, context: SourceContext) -> Task:
        return self._build(seed, context).task

    def make_tools(self, seed: int, context: SourceContext) -> Mapping[str, SimTool]:
        return self._build(seed, context).tools

    def configure(self, config: EpisodeConfig, context: SourceContext) -> EpisodeConfig:
        return self._build(config.seed, context).configure(config)

    def list_items(self, task: Task) -> list[int]:
        return list(range(1, self.entry.cases + 1))

    def keep_items(self, written: Json, items: Sequence[int]) -> Json:
        """Return the entry with that many cases, which are always the first ones."""
        return written | {"cases": len(items)}

    def _build(self, seed: int, context: SourceContext) -> ProcessTask:
        drawn = context.initial_state(seed).episode_seed
        definition = self.definition or _generate(self.entry, drawn, context.catalogue.toolbox)
        return definition.build(seed, context)


@lru_cache(maxsize=CACHED_SEEDS)
def _generate(entry: ProcessEntry, seed: int, toolbox: Toolbox) -> ProcessDefinition:
    """Return a seed's definition. Its diagram is sound by construction, so it is not checked."""
    from complexmcp.runner.process_task import ProcessDefinition

    assert isinstance(entry.process, GeneratedProcess)
    diagram = entry.process.generate(seed)
    return ProcessDefinition.of(entry, diagram, diagram.pools[0], str(seed).encode(), toolbox)


def _take_function(data: Any, key: str) -> Any:
    """Return an entry in which a function that was passed as an object is kept beside its name."""
    if isinstance(data, dict) and callable(function := data.get(key)):
        return data | {key: locate_function(function), "given": GivenFunction(function)}
    return data


def _locate(reference: str | None, folder: Path) -> str | None:
    return reference and resolve_reference(reference, folder)
