"""This module exports stored episodes as `messages` and `tools`, for supervised fine-tuning."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from complexmcp.core.content import list_blocks, list_images
from complexmcp.core.errors import ScenarioError
from complexmcp.core.rng import draw
from complexmcp.core.trace import Call, Message
from complexmcp.core.values import Json
from complexmcp.llm.tool_access import SEARCH, Spec
from complexmcp.reports.exports import write_atomically
from complexmcp.runner.episode import Episode
from complexmcp.sim.tool_list import WAIT_TOOL, spec_of
from complexmcp.store.database import Store
from complexmcp.store.records import Key
from complexmcp.training.splits import Split, split_of
from complexmcp.training.transcript import (
    build_conversation,
    cap_tools,
    format_for_openai,
    is_react,
    list_offered_tools,
)

_OTHER_SPLIT = {
    "on a test seed": "sweep with --seeds train:N for training seeds, or pass --split test or all",
    "on a train seed": "sweep with --seeds N for test seeds, or pass --split train or all",
}


@dataclass(frozen=True, slots=True)
class Candidate:
    """A candidate is a stored episode that passes the filters."""

    store: Store
    number: int
    key: Key
    score: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """A selection says which episodes go into a dataset. It reads rows, and no traces."""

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
        """Return the chosen episodes, shuffled by the seed, and count the rest in `left_out`."""
        if self.weights and len(self.weights) != len(stores):
            given = f"{len(stores)} in all, not {len(self.weights)}"
            raise ScenarioError(f"--weight: expected one for each store, {given}")
        pools = [self._collect(store, left_out) for store in stores]
        if self.weights and any(pools):
            pools = self._mix(stores, pools, left_out)
        placed = [(at, each) for at, pool in enumerate(pools) for each in pool]
        placed.sort(key=lambda pair: draw(self.seed, "order", pair[0], *pair[1].key))
        return [each for _, each in placed]

    def _collect(self, store: Store, left_out: Counter[str]) -> list[Candidate]:
        pool = []
        for page in store.pages():
            for number, key, row in page:
                if reason := self._find_objection(key, row):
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

    def _find_objection(self, key: Key, row: dict[str, Json]) -> str | None:
        if self.split not in ("all", split_of(key.seed)):
            return f"on a {split_of(key.seed)} seed"
        if self.best_of and key.trial >= self.best_of:
            return f"past the first {self.best_of} trials"
        if row["ended_by"] != "answer" or row["score"] is None:
            return "without a scored answer"
        if self.min_score is None:
            return None if row["success"] else "unsuccessful"
        return None if row["score"] >= self.min_score else f"scored under {self.min_score:g}"

    def _mix(
        self, stores: Sequence[Store], pools: Sequence[list[Candidate]], left_out: Counter[str]
    ) -> list[list[Candidate]]:
        """Return the largest mix in the weights' proportions that repeats no episode."""
        for store, pool in zip(stores, pools, strict=True):
            if not pool:
                raise ScenarioError(f"{store.name}: it has a weight, but no episode of it passes")
        shares = list(zip(pools, self.weights, strict=True))
        scale = min(len(pool) / weight for pool, weight in shares)
        mixed = [pool[: round(min(len(pool), scale * weight))] for pool, weight in shares]
        left_out["beyond their store's share"] += sum(map(len, pools)) - sum(map(len, mixed))
        return mixed


@dataclass(frozen=True, slots=True)
class Exported:
    """This summary says how many records were written, and what was left out."""

    records: int
    left_out: dict[str, int]
    """The number of episodes, by reason."""


def export_sft(
    folders: Sequence[Path],
    path: Path,
    selection: Selection,
    *,
    max_tools: int,
    string_arguments: bool,
) -> Exported:
    """Write the selected episodes as JSON Lines.

    One trace is in memory at a time. The file appears only once it is whole.
    """
    if path.suffix.lower() != ".jsonl":
        raise ScenarioError(f"{path}: expected a name that ends in .jsonl")
    left_out: Counter[str] = Counter()
    chosen = selection.choose([Store(folder, create=False) for folder in folders], left_out)

    def records() -> Iterator[Json]:
        found = False
        for each in chosen:
            episode = each.store.episode(each.number)
            if any(map(_has_images, episode.calls)):
                left_out["with images, which a tool message in this format cannot hold"] += 1
                continue
            try:
                yield build_record(episode, max_tools=max_tools, string_arguments=string_arguments)
                found = True
            except ScenarioError:
                left_out["from a world that has changed (complexmcp replay says how)"] += 1
        if not found:
            raise ScenarioError(_explain_empty(+left_out))

    return Exported(_write(path, records()), dict(+left_out))


def build_record(episode: Episode, *, max_tools: int, string_arguments: bool) -> dict[str, Json]:
    conversation = build_conversation(episode)
    specs = [] if is_react(conversation) else _choose_tools(episode, conversation, max_tools)
    return {
        "messages": format_for_openai(conversation, string_arguments=string_arguments),
        "tools": [*map(_dump_tool, specs)],
    }


def format_left_out(left_out: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def _has_images(call: Call) -> bool:
    blocks = list_blocks(json.loads(call.real_json or "{}"))
    return bool(call.images or list_images(blocks))


def _choose_tools(episode: Episode, conversation: Sequence[Message], max_tools: int) -> list[Spec]:
    """Return the record's tools.

    `clock_wait` survives the cap even if unused, or its presence would foretell a fault.
    """
    specs = list_offered_tools(episode)
    called = {name for message in conversation for name, _ in message.calls}
    if not episode.scenario.wait_tool and WAIT_TOOL.name in called - {
        c.tool for c in episode.calls
    }:
        specs.append(spec_of(WAIT_TOOL, hints=False))
    if conversation[0].role == "system" and SEARCH.name in conversation[0].text:
        specs.append(SEARCH)
    return cap_tools(specs, max_tools, called | {WAIT_TOOL.name, SEARCH.name}, episode.task.tools)


def _dump_tool(spec: Spec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return {"type": "function", "function": function}


def _explain_empty(left_out: Counter[str]) -> str:
    if not left_out:
        return "nothing to export: no episodes are stored"
    advice = [text for reason, text in _OTHER_SPLIT.items() if reason in left_out]
    return "; ".join([f"nothing to export: left out {format_left_out(left_out)}", *advice])


def _write(path: Path, records: Iterable[Json]) -> int:
    written = 0
    with write_atomically(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        for record in records:
            file.write(f"{_dump_strict_json(record)}\n")
            written += 1
    return written


def _dump_strict_json(record: Json) -> str:
    """Dump JSON with "?" for lone surrogates, which tokenizers refuse, and null for NaN or inf."""
    encoded = json.dumps(record, ensure_ascii=False).encode(errors="replace")
    return json.dumps(json.loads(encoded, parse_constant=lambda _: None))
