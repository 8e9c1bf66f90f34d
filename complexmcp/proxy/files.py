"""This module reads the proxy's file of fault rules, and writes its trace."""

import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

import complexmcp.faults  # noqa: F401 (which makes the kinds of fault known)
from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.trace import Call, End, EndedBy, Event, Trace, to_json
from complexmcp.mcp_client.secrets import Secrets
from complexmcp.scenario.load import from_data, locate_catalogues, parse_yaml, read_bytes
from complexmcp.scenario.model import CatalogueRule, Scenario
from complexmcp.scenario.section import MAX_TIME_S
from complexmcp.tasks.catalogue import load_extended

_TRANSPARENT = {"tasks": "none", "latency": {"min_ms": 0, "max_ms": 0}, "hints": False}
_UNLIMITED = {"calls": sys.maxsize, "time_s": MAX_TIME_S}
_TAIL_BYTES = 1 << 20
DROPPED = "A fault closed the connection."


def make_proxy_scenario(data: Mapping[str, object]) -> Scenario:
    """Make a scenario that by default has no tasks, faults, latency, hints or limits."""
    given = {key: value for key, value in data.items() if value is not None}
    if isinstance(limits := given.get("limits", {}), dict):
        stated = {key: value for key, value in limits.items() if value is not None}
        given["limits"] = _UNLIMITED | stated
    return from_data(_TRANSPARENT | given)


def read_fault_file(path: Path) -> Scenario:
    """Read a list of rules, or a scenario."""
    with errors_from(str(path)):
        data = parse_yaml(read_bytes(path))
        if isinstance(data, list):
            data = {"faults": data}
        if not isinstance(data, dict):
            raise ScenarioError('expected rules, such as "faults: [{kind: slow, rate: 0.1}]"')
        scenario = make_proxy_scenario(data)
        if not (
            scenario.catalogues or any(isinstance(it, CatalogueRule) for it in scenario.faults)
        ):
            return scenario
        catalogue = load_extended(locate_catalogues(scenario, path.parent))
        return scenario.model_copy(update={"faults": catalogue.load_rules(scenario.faults)})


class Progress(NamedTuple):
    """Progress says how far a proxy had come when a fault closed its connection."""

    elapsed_s: float = 0.0
    calls_by_tool: Mapping[str, int] = {}


class TraceFile:
    """A trace file writes events as JSON Lines and drops them, so the proxy's memory stays flat."""

    def __init__(self, file: TextIO | None, secrets: Secrets) -> None:
        self.trace = Trace()
        self._file = file
        self._secrets = secrets
        self.progress = _read_progress(Path(file.name)) if file else Progress()
        """Where to go on from, if the last proxy to write to this file dropped its client."""

    def flush(self) -> None:
        """Write all events except the calls that are still in flight."""
        events = self.trace.events
        done = [each for each in events if not _is_in_flight(each)]
        events[:] = filter(_is_in_flight, events)
        if self._file and done:
            lines = (json.dumps(self._secrets.redact_reply(to_json(each))) + "\n" for each in done)
            self._file.write("".join(lines))
            self._file.flush()

    def end(self, at_s: float, ended_by: EndedBy, counts: Mapping[str, int] | None = None) -> None:
        """End the calls that are in flight, and write the last event.

        After a dropped connection, it holds each tool's count of calls for the next proxy.
        """
        trace = self.trace
        for call in trace.events:
            if isinstance(call, Call) and not call.landed:
                call.ended_s, call.landed = at_s, trace.next_order()
        end = End(at_s, trace.next_order(), ended_by)
        trace.events.append(
            replace(end, answer_json=json.dumps(counts), reason=DROPPED) if counts else end
        )
        self.flush()
        self._file = None


def _read_progress(path: Path) -> Progress:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
                end = json.loads(file.read().splitlines()[-1])
            if end["reason"] == DROPPED:
                since_s = max(0, time.time() - path.stat().st_mtime)
                return Progress(end["at_s"] + since_s, json.loads(end["answer_json"]))
    return Progress()


def _is_in_flight(event: Event) -> bool:
    return isinstance(event, Call) and not event.landed
