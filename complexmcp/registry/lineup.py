"""Which tools an episode starts with: the task's own, and distractors."""

from collections.abc import Sequence
from functools import cached_property

from complexmcp.errors import ScenarioError
from complexmcp.seeds import draw
from complexmcp.servers.toolbox import Toolbox


class Lineup:
    """Distractors are drawn only if somebody looks, so their number costs other agents nothing.

    They come in one seeded order, so the lineup at 10 tools is inside the lineup at 30.
    """

    def __init__(self, toolbox: Toolbox, own: Sequence[str], size: int | None, seed: int) -> None:
        self.toolbox = toolbox
        self.size = len(own) if size is None else size
        self._own = own
        self._seed = seed
        most = len(toolbox.distractors) + sum(name not in toolbox.distractors for name in own)
        if self.size < len(own):
            raise ScenarioError(f"tools: {size} is too few, since the task needs {len(own)}")
        if self.size > most:
            raise ScenarioError(f"tools: {size} is too many; the nearest valid value is {most}")

    def __contains__(self, name: str) -> bool:
        return name in self._own or (name in self.toolbox.tools and name in self.names)

    @cached_property
    def names(self) -> dict[str, None]:
        """In listing order."""
        others = [name for name in self.toolbox.distractors if name not in self._own]
        others.sort(key=lambda name: draw(self._seed, "distractor", name))
        chosen = [*self._own, *others[: self.size - len(self._own)]]
        return dict.fromkeys(self.shuffled(chosen))

    def shuffled(self, names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: draw(self._seed, "listing", name))
