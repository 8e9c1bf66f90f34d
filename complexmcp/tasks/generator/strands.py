"""The width of a growing DAG.

By Dilworth's theorem, the most steps that can run at once equals the fewest chains that cover all
the steps. Pairing as many steps as possible with a successor gives those chains.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Strands:
    count: int = 0
    successors: dict[str, str] = field(default_factory=dict)
    """The next step on each step's strand. The tail of a strand has none."""

    def with_step(self, step: str, ancestors: Mapping[str, Iterable[str]]) -> "Strands":
        successors, tried = dict(self.successors), set()

        def attach(late: str) -> bool:
            for early in ancestors[late]:
                if early not in tried:
                    tried.add(early)
                    if early not in successors or attach(successors[early]):
                        successors[early] = late
                        return True
            return False

        return Strands(self.count + (not attach(step)), successors)
