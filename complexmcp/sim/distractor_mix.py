"""A mixed selection lists each kind of distractor in the same share at every number of tools."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import ceil

from complexmcp.core.errors import ScenarioError
from complexmcp.scenario.model import DistractorMix
from complexmcp.sim.tool_list import ToolSelection, drop_taken
from complexmcp.world.lookalikes import DATASETS, list_datasets, lookalikes_of
from complexmcp.world.toolbox import Toolbox
from complexmcp.world.tools import Tool

MAX_TOOLS = 10_000


class MixedSelection(ToolSelection):
    """In this selection, each distractor is of one kind, by how near it is to the task.

    A `lookalike` is a copy of one of the task's tools on another dataset. A `same_domain` tool is
    another tool of their servers, and an `unrelated` one is saved or of any other server. When
    either of those two kinds runs out, copies of its own tools follow. With `may_lack_kinds`, as
    for a process, whose tools have no copies, a kind with no tools gives its places to `unrelated`.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        own: Sequence[str],
        size: int | None,
        seed: int,
        mix: DistractorMix,
        saved: Mapping[str, Tool] = {},
        may_lack_kinds: bool = False,
    ) -> None:
        super().__init__(toolbox, own, min(size or len(own), len(own)), seed, 0)
        self.size = size or len(own)
        if self.size > MAX_TOOLS:
            raise ScenarioError(
                f"tools: {size} is too many; the nearest valid value is {MAX_TOOLS}"
            )
        self.saved = drop_taken(saved, toolbox, own) if saved and size else {}
        self._counts = dict(_apportion(self.size - len(own), mix))
        self._originals: dict[str, list[str]] = {kind: [] for kind in self._counts}
        servers = {toolbox.tools[name].server for name in own}
        for name, tool in toolbox.distractors.items():
            other = "same_domain" if tool.server in servers else "unrelated"
            self._originals["lookalike" if name in own else other].append(name)
        for kind in ("lookalike", "same_domain") if may_lack_kinds else ():
            if not self._originals[kind]:
                self._counts["unrelated"] += self._counts.pop(kind)
        self._copies: dict[str, Sequence[str]] = {}
        for kind, count in self._counts.items():
            if (lacking := count - sum(map(len, self._list_plain(kind)))) > 0:
                self._add_copies(kind, lacking)

    def _list_plain(self, kind: str) -> list[list[str]]:
        """Return a kind's tools that are not copies, in groups that are used up in turn."""
        if kind == "lookalike":
            return []
        return [list(self.saved) if kind == "unrelated" else [], self._originals[kind]]

    def _add_copies(self, kind: str, count: int) -> None:
        originals = tuple(self._originals[kind])
        datasets = max(len(DATASETS), ceil(count / max(1, len(originals))) + 1)  # One lacks writes.
        self.toolbox, self._copies[kind] = _with_copies(self.toolbox, originals, datasets)
        if len(self._copies[kind]) < count:
            raise ScenarioError(f"distractor_mix: the task has too few tools of the kind {kind}")

    def _distractors(self) -> list[str]:
        names: list[str] = []
        for kind, count in self._counts.items():
            by_dataset: dict[str, list[str]] = {"": []}
            for name in self._copies.get(kind, ()):
                dataset = self.toolbox.lookalikes[name].dataset
                by_dataset.setdefault("" if dataset in DATASETS else dataset, []).append(name)
            end = len(names) + count
            for group in (*self._list_plain(kind), *by_dataset.values()):
                names += self._draw(group, end - len(names))
        return names


@lru_cache(maxsize=1024)
def _apportion(total: int, mix: DistractorMix) -> dict[str, int]:
    """Share out places by the Sainte-Laguë method, so no kind loses one as the total grows."""
    shares: dict[str, float] = mix.model_dump()
    counts = dict.fromkeys(shares, 0)
    for _ in range(total):
        counts[max(counts, key=lambda kind: shares[kind] / (2 * counts[kind] + 1))] += 1
    return counts


@lru_cache(maxsize=512)
def _with_copies(
    toolbox: Toolbox, originals: tuple[str, ...], datasets: int
) -> tuple[Toolbox, list[str]]:
    """Return a toolbox that has these tools' copies on so many datasets, and the copies' names."""
    tools = [toolbox.distractors[name] for name in originals]
    copies = list(lookalikes_of(tools, list_datasets(datasets)))
    wider = toolbox.with_copies(copies)
    return wider, [each.name for each in copies if each.name in wider.lookalikes]
