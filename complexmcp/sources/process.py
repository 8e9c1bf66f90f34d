"""This source gives a BPMN process as a task. Its machinery is imported only when it is used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import TaskEntry
from complexmcp.scenario.section import Count, Section, Text, problem_at
from complexmcp.sim.simulation import EpisodeConfig
from complexmcp.tasks.task import Task
from complexmcp.world.tools import SimTool

if TYPE_CHECKING:
    from complexmcp.runner.process_task import Blueprint, ProcessTask

MAX_CASES = 50


class BindEntry(Section):
    """This entry binds an activity to a catalogue's `tool`, or to a `python` function."""

    tool: str | None = None
    python: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    free: dict[str, Any] = Field(default_factory=dict)
    result: str | None = None

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (self.tool is None) == (self.python is None):
            raise problem_at("tool", "give either a tool or a python function")
        return self


class ProcessEntry(TaskEntry):
    """This entry asks for a BPMN file as a task: `{process: PATH}`."""

    process: Annotated[str, BeforeValidator(lambda it: str(it) if isinstance(it, Path) else it)]
    pool: Text | None = None
    cases: Annotated[Count, Field(le=MAX_CASES)] = 1
    given_as: Literal["procedure", "xml"] = "procedure"
    data: str | None = None
    bind: dict[Text, BindEntry] = Field(default_factory=dict)
    conditions: dict[Text, str] = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def within(self, folder: Path) -> Self:
        bind = {
            name: each.model_copy(update={"python": _locate(each.python, folder)})
            for name, each in self.bind.items()
        }
        path = str(folder / Path(self.process).expanduser())
        return self.model_copy(
            update={"process": path, "data": _locate(self.data, folder), "bind": bind}
        )


@dataclass(frozen=True)
class ProcessSource(TaskSource[ProcessEntry]):
    """This source reads and checks a diagram once, and draws its cases for each seed."""

    entry_type = ProcessEntry
    has_own_tools = True

    blueprint: Blueprint

    @classmethod
    def open(cls, entry: ProcessEntry, context: SourceContext) -> Sequence[Self]:
        from complexmcp.runner.process_task import Blueprint

        return [cls(entry, Blueprint.read(entry, context))]

    @property
    def name(self) -> str:
        return self.blueprint.data.diagram.name

    @property
    def revision(self) -> str:
        return self.blueprint.revision

    def make_task(self, seed: int, context: SourceContext) -> Task:
        return self._build(seed, context).task

    def make_tools(self, seed: int, context: SourceContext) -> Mapping[str, SimTool]:
        return self._build(seed, context).tools

    def configure(self, config: EpisodeConfig, context: SourceContext) -> EpisodeConfig:
        return self._build(config.seed, context).configure(config)

    def _build(self, seed: int, context: SourceContext) -> ProcessTask:
        return self.blueprint.build(seed, context)


def _locate(reference: str | None, folder: Path) -> str | None:
    """Return `file.py:function` with its file relative to a folder."""
    is_file = reference and reference.rpartition(":")[0].endswith(".py")
    return str(folder / Path(reference).expanduser()) if reference and is_file else reference
