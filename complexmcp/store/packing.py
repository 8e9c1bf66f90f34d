"""Tasks and traces as compressed JSON, and back. Unpacking one runs no code from it."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from complexmcp.agent import Usage
from complexmcp.episode.episode import Episode
from complexmcp.scenario.model import Scenario, Weights
from complexmcp.scoring.metrics import Metrics
from complexmcp.scoring.proof import Proof
from complexmcp.scoring.review import Yardsticks
from complexmcp.tasks.answers import AnswerField
from complexmcp.tasks.task import Edge, Step, Task
from complexmcp.trace import events_from, events_json, hash_of
from complexmcp.values import Json, Leaf, canonical

MAX_UNPACKED_BYTES = 1 << 30

_TASK_FIELDS: dict[str, Any] = {
    "name": str,
    "description": str,
    "steps": tuple[Step, ...],
    "edges": tuple[Edge, ...],
    "answer_fields": tuple[AnswerField, ...],
    "tools": tuple[str, ...],
    "free_texts": dict[str, tuple[Leaf, ...]],
    "embedded": tuple[Leaf, ...],
    "forbidden_by": str | None,
    "real_tools": tuple[str, ...],
    "required": tuple[str, ...],
}
_adapter = cache(TypeAdapter)


@dataclass(eq=False, frozen=True, slots=True)
class _StoredYardsticks:
    proof: Proof
    critical_path_s: float
    weights: Weights
    sizes: dict[str, int]

    def spec_bytes(self, tool: str) -> int:
        return self.sizes[tool]


def pack_task(episode: Episode) -> bytes:
    """With all that it is measured against, so that it can be graded without its catalogue."""
    return _packed_task(_Seed(episode.task, episode._yardsticks))


@dataclass(frozen=True, slots=True)
class _Seed:
    task: Task = field(compare=False)
    yardsticks: Yardsticks


@lru_cache(maxsize=8)
def _packed_task(seed: _Seed) -> bytes:
    task, yardsticks = seed.task, seed.yardsticks
    data = {name: getattr(task, name) for name in _TASK_FIELDS} | {
        "proof": yardsticks.proof,
        "critical_path_s": yardsticks.critical_path_s,
        "spec_bytes": {name: yardsticks.spec_bytes(name) for name in task.simulated_tools},
    }
    return zlib.compress(canonical(to_jsonable_python(data)).encode(), 1)


def pack_trace(episode: Episode) -> bytes:
    events = events_json(episode.events)
    if not episode.turns:
        episode.digest = hash_of(events)  # Which spares writing them out twice.
    rest = {
        "error": episode.error,
        "usage": episode.usage and asdict(episode.usage),
        "arguments": episode._arguments,
        "metrics": list(episode.metrics),
    }
    return zlib.compress(f'{canonical(rest)[:-1]},"events":{events}}}'.encode(), 1)


def unpack(
    scenario: Scenario, row: dict[str, Json], task_blob: bytes, trace_blob: bytes
) -> Episode:
    """Its metrics are those that were stored, whatever this version's scoring would give."""
    task, trace = _inflate(task_blob), _inflate(trace_blob)
    proof = _adapter(Proof).validate_python(task["proof"])
    parts = {
        name: _adapter(kind).validate_python(task[name])
        for name, kind in _TASK_FIELDS.items()
        if name in task  # An older store lacks the newer fields.
    }
    episode = Episode(
        scenario=scenario,
        **{name: row[name] for name in ("fingerprint", "agent", "scripted", "seed", "tools")},
        task=Task(**parts),
        events=events_from(trace["events"]),
        error=trace["error"],
        usage=trace["usage"] and Usage(**trace["usage"]),
        _arguments=tuple(trace["arguments"]),
        _yardsticks=_StoredYardsticks(
            proof, task["critical_path_s"], scenario.weights, task["spec_bytes"]
        ),
    )
    episode.metrics = Metrics({name: row[name] for name in trace["metrics"]})
    return episode


def _inflate(blob: bytes) -> Json:
    return json.loads(zlib.decompressobj().decompress(blob, MAX_UNPACKED_BYTES))
