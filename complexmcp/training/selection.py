"""Which stored episodes go into a data set, and in what order. It reads rows, and no traces."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from complexmcp.errors import ScenarioError
from complexmcp.seeds import draw
from complexmcp.store.database import Store
from complexmcp.store.rows import Key
from complexmcp.training.splits import Split, split_of
from complexmcp.values import Json


@dataclass(frozen=True, slots=True)
class Candidate:
    store: Store
    number: int
    key: Key
    score: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    split: Split | Literal["all"] = "train"
    min_score: float | None = None
    """With None, an episode must have succeeded."""
    best_of: int | None = None
    """Of the first so many trials of every agent, only the best on each task and seed is kept."""
    weights: Sequence[float] = ()
    """Each store's share of the records. With none, all that pass the filters are kept."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise ScenarioError(f"--min-score: expected 0 to 1, not {self.min_score:g}")
        if not all(0 < weight < math.inf for weight in self.weights):
            raise ScenarioError("--weight: expected a number above 0")

    def choose(self, stores: Sequence[Store], left_out: Counter[str]) -> list[Candidate]:
        """Shuffled by the seed. `left_out` counts the other episodes, by reason."""
        if self.weights and len(self.weights) != len(stores):
            given = f"{len(stores)} in all, not {len(self.weights)}"
            raise ScenarioError(f"--weight: expected one for each store, {given}")
        pools = [self._pool(store, left_out) for store in stores]
        if self.weights and any(pools):
            pools = self._weighed(stores, pools, left_out)
        placed = [(at, each) for at, pool in enumerate(pools) for each in pool]
        placed.sort(key=lambda pair: draw(self.seed, "order", pair[0], *pair[1].key))
        return [each for _, each in placed]

    def _pool(self, store: Store, left_out: Counter[str]) -> list[Candidate]:
        pool = []
        for page in store.pages():
            for number, key, row in page:
                if reason := self._objection(key, row):
                    left_out[reason] += 1
                else:
                    pool.append(Candidate(store, number, key, row["score"]))
        pool.sort(key=lambda each: draw(self.seed, "pick", *each.key))
        if not self.best_of:
            return pool
        best: dict[tuple[str, int], Candidate] = {}
        for each in pool:
            group = each.key.variant, each.key.seed
            if group not in best or each.score > best[group].score:
                best[group] = each
        left_out["not the best"] += len(pool) - len(best)
        return list(best.values())

    def _objection(self, key: Key, row: dict[str, Json]) -> str | None:
        if self.split not in ("all", split_of(key.seed)):
            return f"on a {split_of(key.seed)} seed"
        if self.best_of and key.trial >= self.best_of:
            return f"past the first {self.best_of} trials"
        if row["ended_by"] != "answer" or row["score"] is None:
            return "without a scored answer"
        if self.min_score is None:
            return None if row["success"] else "unsuccessful"
        return None if row["score"] >= self.min_score else f"scored under {self.min_score:g}"

    def _weighed(
        self, stores: Sequence[Store], pools: Sequence[list[Candidate]], left_out: Counter[str]
    ) -> list[list[Candidate]]:
        """The largest mix in these proportions that repeats no episode."""
        for store, pool in zip(stores, pools, strict=True):
            if not pool:
                raise ScenarioError(f"{store.name}: it has a weight, but no episode of it passes")
        shares = list(zip(pools, self.weights, strict=True))
        scale = min(len(pool) / weight for pool, weight in shares)
        mixed = [pool[: round(min(len(pool), scale * weight))] for pool, weight in shares]
        left_out["beyond their store's share"] += sum(map(len, pools)) - sum(map(len, mixed))
        return mixed
