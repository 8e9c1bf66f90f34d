"""An episode as the store takes it: its line in the data frame, its task and its trace."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from complexmcp.agent import Usage
from complexmcp.episode.episode import Episode
from complexmcp.errors import ScenarioError
from complexmcp.scoring.reasons import failure
from complexmcp.store.packing import pack_task, pack_trace
from complexmcp.values import Json, canonical

_NO_USAGE = dict.fromkeys(asdict(Usage()))


class Key(NamedTuple):
    """Which episode of a run it is. Its texts are JSON."""

    variant: str
    """The varied keys and their values."""
    seed: int
    tools: int
    """0 for the task's own."""
    agent: str
    trial: int


@dataclass(frozen=True, slots=True)
class Record:
    key: Key
    scored: bool
    row_json: str
    task: bytes
    trace: bytes
    crash: str | None = None
    """For an `agent_error`, its last line and how to reproduce it."""


def cell(value: Any) -> Json:
    """A value as a data frame can hold it and group by it. A list or a dict becomes JSON text."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or type(value) in (bool, int, float):
        return value
    plain = json.loads(text := canonical(value))
    return text if isinstance(plain, list | dict) else plain


def record_of(episode: Episode, key: Key, varied: Mapping[str, Any]) -> Record:
    trace = pack_trace(episode)
    row = {
        "scenario": episode.scenario.name,
        "agent": episode.agent,
        "tools": episode.tools,
        "seed": episode.seed,
        "trial": key.trial,
        **varied,
        "fingerprint": episode.fingerprint,
        "task": episode.task.name,
        "tier": episode.task.tier,
        "ended_by": episode.ended_by,
        "digest": episode.digest,
        "scripted": episode.scripted,
        "feasible": episode.feasible,
        "forbidden": episode.task.forbidden_by is not None,
        "faults_met": " ".join(sorted({call.fault for call in episode.calls if call.fault})),
        "failure": failure(episode.review),
        **episode.metrics,
        **(asdict(episode.usage) if episode.usage else _NO_USAGE),
    }
    try:
        row_json = json.dumps({name: cell(value) for name, value in row.items()})
    except TypeError as error:
        raise ScenarioError(f"metrics: a metric must give a JSON value, not {error}") from None
    crash = None
    if episode.ended_by == "agent_error":
        last_line = (episode.error or "").strip().rpartition("\n")[2]
        crash = f"{last_line[:200]}; reproduce with: {episode.repro}"
    scored = episode.ended_by != "infra_error"
    return Record(key, scored, row_json, pack_task(episode), trace, crash)
