"""Which tools an episode starts with: the task's own, and distractors."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from complexmcp.errors import ScenarioError
from complexmcp.seeds import draw
from complexmcp.servers.toolbox import Toolbox
from complexmcp.servers.tools import Tool


class Lineup:
    """Distractors are drawn only if somebody looks, so their number costs other agents nothing.

    Plain ones and twins each come in one seeded order, and a longer lineup has no fewer of either.
    So the lineup at 10 tools is inside the lineup at 30.
    """

    def __init__(
        self, toolbox: Toolbox, own: Sequence[str], size: int | None, seed: int, twin_share: float
    ) -> None:
        self.size = len(own) if size is None else size
        self._own = own
        self._seed = seed
        room = self.size - len(own)
        if room < 0:
            raise ScenarioError(f"tools: {size} is too few, since the task needs {len(own)}")
        plain = len(toolbox.distractors) - sum(name in toolbox.distractors for name in own)
        wanted = max(int(room * twin_share + 0.5), room - plain)
        self.toolbox = toolbox.with_twins if wanted else toolbox
        self._twin_count = min(wanted, len(self.toolbox.twins))
        self._plain_count = room - self._twin_count
        if self._plain_count > plain:
            most = len(own) + plain + self._twin_count
            raise ScenarioError(f"tools: {size} is too many; the nearest valid value is {most}")

    def __contains__(self, name: str) -> bool:
        return name in self._own or (name in self.toolbox.tools and name in self.names)

    @cached_property
    def names(self) -> dict[str, None]:
        """In listing order."""
        return dict.fromkeys(self.shuffled([*self._own, *self._plain(), *self._twins()]))

    def exchange(self, gone: Collection[str], come: Mapping[str, Tool]) -> None:
        """A real server has changed its list."""
        self._own = [*(name for name in self._own if name not in gone and name not in come), *come]
        self.toolbox.tools.update(come)
        vars(self).pop("names", None)

    def shuffled(self, names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: draw(self._seed, "listing", name))

    def _plain(self) -> list[str]:
        others = [name for name in self.toolbox.distractors if name not in self._own]
        return self._drawn(others, self._plain_count)

    def _twins(self) -> list[str]:
        """Those of the task's own tools come first, then those of its servers, then the rest."""
        own = {self.toolbox.tools[name] for name in self._own}
        servers = {tool.server for tool in own}
        by_distance: list[list[str]] = [[], [], []]
        for name, twin in self.toolbox.twins.items():
            distance = (twin.original not in own) + (twin.original.server not in servers)
            by_distance[distance].append(name)
        chosen: list[str] = []
        for names in by_distance:
            chosen += self._drawn(names, self._twin_count - len(chosen))
        return chosen

    def _drawn(self, names: list[str], count: int) -> list[str]:
        if 0 < count < len(names):
            names = sorted(names, key=lambda name: draw(self._seed, "distractor", name))
        return names[:count]
