"""The oracle's own model of the world, which tells it what a read-back should show."""

from collections import Counter
from collections.abc import Iterator

from pydantic_core import from_json

from complexmcp.baselines.replies import fold
from complexmcp.baselines.scripted import Briefing
from complexmcp.servers.tool_error import ToolError
from complexmcp.servers.world import World
from complexmcp.tasks.task import Step
from complexmcp.values import Json, canonical


class Shadow:
    """It holds the writes that the oracle has seen take effect. No fault or outsider reaches it."""

    def __init__(self, briefing: Briefing) -> None:
        self._world = World(briefing.seeded)
        self._tools = briefing.toolbox.tools

    def read_back(self, step: Step) -> tuple[str, dict[str, Json]]:
        """The tool and the arguments that show whether a write happened."""
        tool = self._tools[step.traits.read_back or ""]
        return tool.name, {name: step.request[name] for name in sorted(tool.required)}

    def apply(self, step: Step) -> None:
        self._call(step.tool, step.arguments)

    def foresee(self, step: Step) -> tuple[list[Json], list[Json]]:
        """The pages of the read-back without the write, and with it."""
        mark, without = len(self._world.journal), self._pages(step)
        self.apply(step)
        within = self._pages(step)
        self._world.undo_since(mark)
        return without, within

    def _pages(self, step: Step) -> list[Json]:
        name, arguments = self.read_back(step)
        pages = [self._call(name, arguments)]
        while cursor := pages[-1].get("next_cursor"):
            pages.append(self._call(name, arguments | {"cursor": cursor}))
        return pages

    def _call(self, name: str, arguments: dict[str, Json]) -> Json:
        tool = self._tools[name]
        try:
            return from_json(tool.run(self._world, tool.validate(canonical(arguments))))
        except ToolError:
            return {}


def shows_the_write(seen: list[Json], without: list[Json], within: list[Json]) -> bool:
    """By which it is nearer to, since outsiders and the clock may have changed a value or two."""
    facts = Counter(_facts(seen, ""))

    def distance(pages: list[Json]) -> int:
        other = Counter(_facts(pages, ""))
        return (facts - other).total() + (other - facts).total()

    return distance(within) <= distance(without)


def _facts(value: Json, key: str) -> Iterator[tuple[str, str]]:
    """Keys and numbers are spelt so that drift makes no difference."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _facts(each, fold(name))
    elif isinstance(value, list):
        for each in value:
            yield from _facts(each, key)
    elif key != "version":
        yield key, str(value)
