"""The proxy's trace, written as it goes: one event to a line."""

import json
from typing import TextIO

from complexmcp.trace import Call, End, EndedBy, Event, Trace, to_json
from complexmcp.wire.secrets import Secrets


class TraceFile:
    """What is written is forgotten, so a proxy that runs for weeks does not grow."""

    def __init__(self, file: TextIO | None, secrets: Secrets) -> None:
        self.trace = Trace()
        self._file = file
        self._secrets = secrets

    def flush(self) -> None:
        """A call waits until it has landed."""
        events = self.trace.events
        done = [each for each in events if not _is_under_way(each)]
        events[:] = filter(_is_under_way, events)
        if self._file and done:
            lines = (json.dumps(self._secrets.redact(to_json(each))) + "\n" for each in done)
            self._file.write("".join(lines))
            self._file.flush()

    def end(self, at_s: float, ended_by: EndedBy) -> None:
        trace = self.trace
        for call in trace.events:
            if isinstance(call, Call) and not call.landed:
                call.ended_s, call.landed = at_s, trace.next_order()
        trace.events.append(End(at_s, trace.next_order(), ended_by))
        self.flush()
        self._file = None


def _is_under_way(event: Event) -> bool:
    return isinstance(event, Call) and not event.landed
