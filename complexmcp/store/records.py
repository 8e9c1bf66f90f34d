"""This module turns an episode into what the store keeps, and back.

The store keeps the episode's row of the data frame, its task and its trace. The last two are
compressed JSON, and unpacking them runs no code.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field
from functools import cache, lru_cache
from operator import index
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from complexmcp.core.agent import Usage
from complexmcp.core.compression import inflate
from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import End, digest, events_from, events_json, to_json
from complexmcp.core.user_code import find_error_line
from complexmcp.core.values import Json, Leaf, canonical
from complexmcp.runner.episode import Episode
from complexmcp.runner.stored_trace import has_images, take_images
from complexmcp.scenario.model import Scenario, Weights
from complexmcp.scoring.feasibility import Feasibility
from complexmcp.scoring.metrics import Metrics
from complexmcp.scoring.review import ScoringReference, count_by_skill
from complexmcp.tasks.answers import AnswerField
from complexmcp.tasks.cases import JobData
from complexmcp.tasks.expressions import dump_expressions, load_expressions
from complexmcp.tasks.quirks import CampaignData
from complexmcp.tasks.task import ContendedCounter, Edge, Script, Step, Task

MAX_UNPACKED_BYTES = 1 << 30
FIRED_RULES = "fired rules"
"""A key of a row that is no column of the data frame. No metric's name can have a space."""
_CHECKSUM = "row checksum"
_MAX_MEMORY_SHOWN = 300
CASES_BY_SKILL = "cases_by_skill"
"""The column of a job's row that gives, for each skill, its right cases and all its cases."""
HITS_BY_QUIRK = "hits_by_quirk"
"""The column of a campaign's row that gives each quirk's `since`, `at_stake` and `hits`."""

_TASK_FIELDS: dict[str, Any] = {
    "name": str,
    "description": str,
    "steps": tuple[Step, ...],
    "edges": tuple[Edge, ...],
    "answer_fields": tuple[AnswerField, ...],
    "tools": tuple[str, ...],
    "free_texts": dict[str, tuple[Leaf, ...]],
    "text_subjects": dict[str, tuple[str, ...]],
    "choices": dict[str, tuple[str, ...]],
    "embedded": tuple[Leaf, ...],
    "forbidden_by": str | None,
    "real_tools": tuple[str, ...],
    "required": tuple[str, ...],
    "scorer": str,
    "job": JobData | None,
    "process": Any,  # `unpack` validates it, so that only a process task imports its model.
    "campaign": CampaignData | None,
    "reference_run": tuple[Step, ...],
    "counters": tuple[ContendedCounter, ...],
}
_FEASIBILITY_KEYS = ("feasible", "undoable", "blockers", "tries_needed")
"""How a store spells the fields of `Feasibility`."""
_adapter = cache(TypeAdapter)
_NO_USAGE = dict.fromkeys(asdict(Usage()))


class Key(NamedTuple):
    """A key says which episode of a run this is."""

    variant: str
    """The varied keys and their values, as JSON."""
    seed: int
    tools: int
    """0 for the task's own."""
    agent: str
    """The agent's label, as JSON."""
    trial: int


@dataclass(frozen=True, slots=True)
class StoredEpisode:
    """A stored episode is packed and ready to be written."""

    key: Key
    scored: bool
    row_json: str
    task: bytes
    trace: bytes
    error: str | None = None
    """For an `agent_error` or an `infra_error`, its exception and how to reproduce it."""
    images: Mapping[str, bytes] = field(default_factory=dict)
    """The images that the trace names, by their hashes."""


def pack_episode(episode: Episode, key: Key, varied: Mapping[str, Any]) -> StoredEpisode:
    """Grade an episode, and pack it for the store."""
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
        "failure": episode.review.failure,
        **({CASES_BY_SKILL: _count_cases(episode)} if episode.task.job else {}),
        **({HITS_BY_QUIRK: _count_hits(episode)} if episode.task.campaign else {}),
        **episode.metrics,
        **(asdict(episode.usage) if episode.usage else _NO_USAGE),
    }
    try:
        cells = {name: to_cell(value) for name, value in row.items()}
    except TypeError as error:
        raise ScenarioError(f"metrics: a metric must give a JSON value, not {error}") from None
    row_json = _dump_row(cells | {FIRED_RULES: episode._fired_rules})
    error_line = None
    if episode.ended_by in ("agent_error", "infra_error"):
        repro = episode.repro
        if len(episode._starting_memory_json or "") > _MAX_MEMORY_SHOWN:
            repro = f"the repro of seed {episode.seed}, episode {varied['episode']}"
        error_line = f"{find_error_line(episode.error or '')[:200]}; reproduce with: {repro}"
    scored = episode.ended_by != "infra_error"
    trace, images = pack_trace(episode)
    return StoredEpisode(key, scored, row_json, pack_task(episode), trace, error_line, images)


def _dump_row(row: dict[str, Json]) -> str:
    """Return a row as JSON, whose last key is a checksum of the text before it.

    SQLite keeps no checksums, so one flipped bit would otherwise read as another score.
    """
    text = json.dumps(row).removesuffix("}")
    return f'{text}, "{_CHECKSUM}": {zlib.crc32(text.encode())}}}'


def load_row(text: str) -> dict[str, Json]:
    """Return the row that `_dump_row` wrote. A row of format 1 has no checksum."""
    row: dict[str, Json] = json.loads(text)
    if _CHECKSUM in row:
        checked = text.rpartition(f', "{_CHECKSUM}": ')[0]
        if row.pop(_CHECKSUM) != zlib.crc32(checked.encode()):
            raise ValueError("its row does not match its checksum")
    return row


def _count_cases(episode: Episode) -> dict[str, tuple[int, int]] | None:
    """Count a job's cases by skill. An episode that was not scored has no counts."""
    return None if episode.ended_by == "infra_error" else count_by_skill(episode.review.cases)


def _count_hits(episode: Episode) -> dict[str, dict[str, int]]:
    """Count the calls that ran into each of a campaign's quirks."""
    hits = [call.fault for call in episode.calls if call.fault_hit]
    return {
        each.kind: {"since": each.since, "at_stake": each.at_stake, "hits": hits.count(each.fault)}
        for each in (episode.task.campaign.quirks if episode.task.campaign else ())
    }


def read_level(tier: str) -> int:
    """Return the level of a job, from the `tier` in its row."""
    return int(tier.removeprefix("level "))


def to_cell(value: Any) -> Json:
    """Return a value that a data frame can group by. A list or a dict becomes JSON text."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or type(value) in (bool, int, float):
        return value
    plain = json.loads(text := canonical(value))
    return text if isinstance(plain, list | dict) else plain


def pack_task(episode: Episode) -> bytes:
    """Pack the task with its scoring reference, so that grading needs no catalogue."""
    return _pack_task_once(_CacheKey(episode.task, episode._reference))


@dataclass(frozen=True, slots=True)
class _CacheKey:
    """Episodes that share a scoring reference share their task, which is packed only once."""

    task: Task = field(compare=False)
    reference: ScoringReference


@lru_cache(maxsize=8)
def _pack_task_once(key: _CacheKey) -> bytes:
    task, reference = key.task, key.reference
    data = {name: getattr(task, name) for name in _TASK_FIELDS} | {
        "script": task.script and _dump_script(task.script),
        "proof": dict(zip(_FEASIBILITY_KEYS, astuple(reference.feasibility), strict=True)),
        "critical_path_s": reference.critical_path_s,
        "spec_bytes": {name: reference.spec_bytes(name) for name in task.simulated_tools},
    }
    plain = to_jsonable_python(data, fallback=index)  # A recipe may index with a NumPy integer.
    return zlib.compress(canonical(plain).encode(), 1)


def _dump_script(script: Script) -> Json:
    expressions = dump_expressions([script.answer, *script.arguments.values()])
    return {"steps": list(script.arguments), "expressions": expressions}


def pack_trace(episode: Episode) -> tuple[bytes, dict[str, bytes]]:
    """Pack the trace, and apart from it the images that it names."""
    events, images = events_json(episode.events), {}
    episode.digest = digest(episode.events, events)
    if has_images(episode.events):
        images = take_images(data := [*map(to_json, episode.events)])
        events = canonical(data)
    rest: dict[str, Json] = {
        "error": episode.error,
        "usage": episode.usage and asdict(episode.usage),
        "arguments": episode._arguments,
        "metrics": list(episode.metrics),
    }
    if episode._starting_memory_json is not None:
        rest["starting_memory"] = episode._starting_memory_json
    return zlib.compress(f'{canonical(rest)[:-1]},"events":{events}}}'.encode(), 1), images


@dataclass(eq=False, frozen=True, slots=True)
class _StoredReference:
    """This scoring reference answers from the store, without running the oracle."""

    feasibility: Feasibility
    critical_path_s: float
    weights: Weights
    sizes: dict[str, int]

    def spec_bytes(self, tool: str) -> int:
        return self.sizes[tool]


def unpack(scenario: Scenario, row: dict[str, Json], task: Json, trace: Json) -> Episode:
    """Rebuild an episode, with the stored metrics whatever this version would score."""
    feasibility = _load_feasibility(task["proof"])
    sizes = _adapter(dict[str, int]).validate_python(task["spec_bytes"])
    parts = {
        name: _adapter(kind).validate_python(task[name])
        for name, kind in _TASK_FIELDS.items()
        if name in task  # An older store lacks the newer fields.
    }
    if "scorer" not in parts:  # Format 1 tells it by what the task has.
        plain = "answer" if parts["answer_fields"] else "verifier"
        parts["scorer"] = "golden_path" if parts["steps"] else plain
    if parts.get("process") is not None:
        from complexmcp.processes.model import ProcessData

        parts["process"] = _adapter(ProcessData).validate_python(parts["process"])
    if task.get("script"):
        parts["script"] = _load_script(task["script"])
    events = events_from(trace["events"])
    if not events or not isinstance(events[-1], End):
        raise ValueError("its trace has no end")
    episode = Episode(
        scenario=scenario,
        **{name: row[name] for name in ("fingerprint", "agent", "scripted", "seed", "tools")},
        task=Task(**parts),
        events=events,
        error=trace["error"],
        usage=trace["usage"] and Usage(**trace["usage"]),
        _arguments=tuple(trace["arguments"]),
        _fired_rules=row.get(FIRED_RULES),
        _starting_memory_json=trace.get("starting_memory"),
        _reference=_StoredReference(feasibility, task["critical_path_s"], scenario.weights, sizes),
    )
    episode.metrics = Metrics({name: row[name] for name in trace["metrics"]})
    return episode


def unpack_memory(trace_blob: bytes) -> str:
    """Return the memory in a trace's last event."""
    trace = json.loads(inflate(trace_blob, MAX_UNPACKED_BYTES))
    memory_json: str = trace["events"][-1]["memory_json"]
    return memory_json


def _load_script(data: Json) -> Script:
    answer, *arguments = load_expressions(data["expressions"])
    return Script(dict(zip(data["steps"], arguments, strict=True)), answer)


def _load_feasibility(data: dict[str, Json]) -> Feasibility:
    feasible, unreachable_steps, blockers, *rest = (data[k] for k in _FEASIBILITY_KEYS if k in data)
    return Feasibility(feasible, tuple(unreachable_steps), tuple(map(tuple, blockers)), *rest)
