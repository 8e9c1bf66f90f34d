"""These sources take tasks from the catalogue: from a recipe, or from the generator."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field

from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.values import Json
from complexmcp.runner.source import SourceContext, TaskSource
from complexmcp.scenario.model import TaskEntry
from complexmcp.scenario.section import Count, Names, NotBoolean, OneOrMore, Section, unknown
from complexmcp.tasks.task import Task


class RecipeSource(TaskSource[str]):
    """This source runs the recipe that an entry names."""

    entry_type = str
    is_from_catalogue = True

    @classmethod
    def open(cls, entry: str, context: SourceContext) -> Sequence[Self]:
        if ":" in entry:
            raise ScenarioError(f'to name a function, write {{python: "{entry[:200]}"}}')
        if entry not in context.catalogue.recipes:
            raise ScenarioError(unknown("task", entry, context.catalogue.recipes))
        return [cls(entry)]

    @property
    def name(self) -> str:
        return self.entry

    def make_task(self, seed: int, context: SourceContext) -> Task:
        scenario, catalogue = context.scenario, context.catalogue
        if context.seeded:
            return catalogue.recipes[self.entry].make(context.seeded, catalogue.toolbox)
        return catalogue.task(self.entry, seed, scenario.locale, scenario.long_new_ids)


class Size(Section):
    """The size says how large a generated task is, and which servers it may use."""

    steps: Annotated[int, Field(ge=1, le=60), NotBoolean]
    width: Count | None = None
    """The most steps that can be under way at once."""
    servers: Annotated[Names, Field(min_length=1)] | None = None
    """Globs for the only servers that its steps may call."""
    keep: Annotated[tuple[Count, ...], OneOrMore, Field(min_length=1)] | None = None
    """The numbers of the only items of the request to keep. Shrinking writes it, for one seed."""


class Generated(TaskEntry):
    """This entry asks for generated tasks: `{generate: {steps: N}}`."""

    generate: Size

    is_cacheable = True


class GeneratedSource(TaskSource[Generated]):
    """This source generates a task from the catalogue's grammar."""

    entry_type = Generated
    is_from_catalogue = True

    @classmethod
    def open(cls, entry: Generated, context: SourceContext) -> Sequence[Self]:
        if globs := entry.generate.servers:
            with errors_from("generate.servers"):
                context.catalogue.generator_for(_match_servers(globs, context))
        return [cls(entry)]

    def make_task(self, seed: int, context: SourceContext) -> Task:
        size, scenario = self.entry.generate, context.scenario
        servers = _match_servers(size.servers, context) if size.servers else ()
        catalogue, keep = context.catalogue, size.keep or ()
        if seeded := context.seeded:
            task = catalogue.generator_for(servers).make(seeded, size.steps, size.width, keep)
        else:
            world = seed, scenario.locale, scenario.long_new_ids
            task = catalogue.generate(size.steps, size.width, *world, servers, keep)
        return replace(task, name=f"{task.name}-{'+'.join(size.servers)}") if size.servers else task

    @property
    def whole(self) -> Self:
        if not self.entry.generate.keep:
            return self
        size = self.entry.generate.model_copy(update={"keep": None})
        return type(self)(Generated(generate=size))

    def list_items(self, task: Task) -> list[int]:
        numbered = re.findall(r"^(\d+)\. ", task.description, re.MULTILINE)
        return sorted({*(self.entry.generate.keep or map(int, numbered))})

    def keep_items(self, written: Json, items: Sequence[int]) -> Json:
        return {"generate": written["generate"] | {"keep": list(items)}}


def _match_servers(globs: Sequence[str], context: SourceContext) -> tuple[str, ...]:
    names = context.catalogue.toolbox.servers
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            raise ScenarioError(unknown("server", glob, names))
    return tuple(name for name in names if any(fnmatchcase(name, glob) for glob in globs))
