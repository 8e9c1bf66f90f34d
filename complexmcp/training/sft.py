"""Stored episodes as `messages` and `tools` records, for supervised fine-tuning."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from complexmcp.episode.episode import Episode
from complexmcp.errors import ScenarioError
from complexmcp.llm.shelves import SEARCH
from complexmcp.llm.specs import Spec
from complexmcp.registry.specs import spec_of
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.reports.whole_file import draft_of
from complexmcp.store.database import Store
from complexmcp.trace import Message
from complexmcp.training.selection import Selection
from complexmcp.training.tool_list import capped, tools_of
from complexmcp.training.transcript import conversation_of, in_openai_shape, is_react
from complexmcp.values import Json

_OTHER_SPLIT = {
    "on a test seed": "sweep with --seeds train:N for training seeds, or pass --split test or all",
    "on a train seed": "sweep with --seeds N for test seeds, or pass --split train or all",
}


@dataclass(frozen=True, slots=True)
class Exported:
    records: int
    left_out: dict[str, int]
    """How many episodes, by reason."""


def export_sft(
    folders: Sequence[Path],
    path: Path,
    selection: Selection,
    *,
    max_tools: int,
    string_arguments: bool,
) -> Exported:
    """With one trace in memory at a time. The file appears only once it is whole."""
    if path.suffix.lower() != ".jsonl":
        raise ScenarioError(f"{path}: expected a name that ends in .jsonl")
    left_out: Counter[str] = Counter()
    chosen = selection.choose([Store(folder, create=False) for folder in folders], left_out)

    def records() -> Iterator[Json]:
        found = False
        for each in chosen:
            episode = each.store.episode(each.number)
            try:
                yield record_of(episode, max_tools=max_tools, string_arguments=string_arguments)
                found = True
            except ScenarioError:
                left_out["from a world that has changed (complexmcp replay says how)"] += 1
        if not found:
            raise ScenarioError(_why_none(+left_out))

    return Exported(_write(path, records()), dict(+left_out))


def record_of(episode: Episode, *, max_tools: int, string_arguments: bool) -> dict[str, Json]:
    conversation = conversation_of(episode)
    specs = [] if is_react(conversation) else _offered(episode, conversation, max_tools)
    return {
        "messages": in_openai_shape(conversation, string_arguments=string_arguments),
        "tools": [*map(_function, specs)],
    }


def in_words(left_out: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def _offered(episode: Episode, conversation: Sequence[Message], most: int) -> list[Spec]:
    """`clock_wait` survives the cap even if unused, or its presence would foretell a fault."""
    specs = tools_of(episode)
    called = {name for message in conversation for name, _ in message.calls}
    if not episode.scenario.wait_tool and WAIT_TOOL.name in called - {
        c.tool for c in episode.calls
    }:
        specs.append(spec_of(WAIT_TOOL, hints=False))
    if conversation[0].role == "system" and SEARCH.name in conversation[0].text:
        specs.append(SEARCH)
    return capped(specs, most, called | {WAIT_TOOL.name, SEARCH.name}, episode.task.tools)


def _function(spec: Spec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.input_schema}
    return {"type": "function", "function": function}


def _why_none(left_out: Counter[str]) -> str:
    if not left_out:
        return "nothing to export: no episodes are stored"
    advice = [text for reason, text in _OTHER_SPLIT.items() if reason in left_out]
    return "; ".join([f"nothing to export: left out {in_words(left_out)}", *advice])


def _write(path: Path, records: Iterable[Json]) -> int:
    written = 0
    with draft_of(path) as draft, draft.open("w", encoding="ascii", newline="") as file:
        for record in records:
            file.write(f"{_strict_json(record)}\n")
            written += 1
    return written


def _strict_json(record: Json) -> str:
    """Tokenizers refuse lone surrogates, which become "?", and JSON has no NaN or infinity."""
    encoded = json.dumps(record, ensure_ascii=False).encode(errors="replace")
    return json.dumps(json.loads(encoded, parse_constant=lambda _: None))
