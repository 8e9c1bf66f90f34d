"""This module reads the recordings that a scenario mounts, from proxy traces and stored runs."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from complexmcp.backends.recording import ServerRecording
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.trace import Call, ServerToolsListed
from complexmcp.core.values import Json, canonical
from complexmcp.mcp_client.config import Variables
from complexmcp.runner.stored_trace import FILE_NAME, read_task_and_trace
from complexmcp.scenario.load import read_large_text
from complexmcp.scenario.mcp_servers import ServerEntry
from complexmcp.scenario.section import unknown
from complexmcp.sim.tool_list import WAIT_TOOL

MAX_RECORDING_BYTES = 100_000_000

_EVENTS: dict[str, Any] = {"Call": Call, "Listed": ServerToolsListed}
_adapter = cache(TypeAdapter)


@dataclass(slots=True)
class _Trace:
    """These are the calls and listings of one stored episode, or of one session of the proxy."""

    events: list[Call | ServerToolsListed] = field(default_factory=list)
    reserved: Sequence[str] = ()
    """The names that real tools could not have."""

    def add(self, data: Json) -> None:
        if not (kind := _EVENTS.get(data["type"])):
            return
        event = _adapter(kind).validate_python(data)
        if isinstance(event, Call):
            is_whole = isinstance(json.loads(event.real_json or "{}"), dict)
        else:
            is_whole = all(isinstance(each["name"], str) for each in json.loads(event.tools_json))
        if not is_whole:
            raise ValueError("it holds no result or listing")
        self.events.append(event)


def read_recording(name: str, entry: ServerEntry) -> ServerRecording:
    """Read the server of this name from the entry's recording, or the only server in it."""
    key = f"mcp_servers.{name}"
    path = Path(Variables(Path()).fill(entry.recording, f"{key}.recording")).expanduser()
    with errors_from(f"{key}: {path}"):
        wanted = entry.episode.root if entry.episode else {}
        is_store = path.is_dir() or path.name == FILE_NAME
        read = _read_stored_episode if is_store else _read_proxy_trace
        trace = read(path / FILE_NAME if path.is_dir() else path, wanted)
        servers = {each.server for each in trace.events if isinstance(each, ServerToolsListed)}
        if not servers:
            raise ScenarioError("no real server listed its tools in it")
        if len(servers) > 1 and name not in servers:
            raise ScenarioError(f"it has several servers; {unknown('server', name, servers)}")
        server = name if name in servers else servers.pop()
        return ServerRecording(trace.events, server, trace.reserved, entry.read_only)


def _read_proxy_trace(path: Path, wanted: Mapping[str, Json]) -> _Trace:
    sessions = list(_split_sessions(read_large_text(path, MAX_RECORDING_BYTES)))
    rows = {at: {"session": at + 1} for at in range(len(sessions))}
    # A desktop client starts its servers often, and most of those sessions make no call.
    called = {at: rows[at] for at in rows if any(isinstance(e, Call) for e in sessions[at].events)}
    trace = sessions[_choose(rows if wanted else called or rows, wanted)] if rows else _Trace()
    numbers = [each.sent for each in trace.events if isinstance(each, Call)]
    if len(set(numbers)) < len(numbers):
        raise ScenarioError("two proxies wrote to it at once; give each its own --trace")
    return trace


def _split_sessions(text: str) -> Iterator[_Trace]:
    """Yield the sessions that the proxy added to one file. Each begins with a listing."""
    trace = _Trace()
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                data = json.loads(line)
                if data["type"] == "Listed" and not data["order"] and trace.events:
                    yield trace
                    trace = _Trace()
                trace.add(data)
        except (ValueError, LookupError, TypeError, RecursionError):
            problem = "expected an event as `complexmcp proxy --trace` writes it"
            raise ScenarioError(f"line {number}: {problem}") from None
    if trace.events:
        yield trace


def _read_stored_episode(path: Path, wanted: Mapping[str, Json]) -> _Trace:
    """Read a trace from a store, which is opened read-only. Its scenario is not loaded."""
    if not path.is_file():
        raise ScenarioError(f"there is no stored run here (no {FILE_NAME})")
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            rows = {at: json.loads(row) for at, row in db.execute("SELECT id, row FROM episodes")}
            task, stored = read_task_and_trace(db, _choose(rows, wanted), MAX_RECORDING_BYTES)
        simulated = [name for name in task["tools"] if name not in task.get("real_tools", ())]
        trace = _Trace(reserved=[*simulated, WAIT_TOOL.name])
        for each in stored["events"]:
            trace.add(each)
    except ScenarioError:
        raise
    except (sqlite3.Error, zlib.error, ValueError, LookupError, TypeError) as error:
        raise ScenarioError(f"the stored run cannot be read: {str(error)[:200]}") from None
    return trace


def _choose(rows: Mapping[int, Mapping[str, Json]], wanted: Mapping[str, Json]) -> int:
    """Return the number of the one row that has the wanted values."""
    if not rows:
        raise ScenarioError("it holds no episode")
    columns = next(iter(rows.values()))
    for key in wanted:
        if key not in columns:
            raise ScenarioError(f"episode: {unknown('column', key, columns)}")
    found = [at for at, row in rows.items() if all(row.get(k) == v for k, v in wanted.items())]
    if len(found) == 1:
        return found[0]
    first, *others = (rows[at] for at in found or rows)
    keys = [*first][: [*first, "fingerprint"].index("fingerprint")]  # Results come after that.
    differing = [key for key in keys if any(row.get(key) != first[key] for row in others)]
    example = canonical({key: first[key] for key in [*wanted, *differing]})
    problem = f"{len(found)} episodes match" if found else f"no episode has {canonical(wanted)}"
    raise ScenarioError(f"{problem}; choose one, as with episode: {example}")
