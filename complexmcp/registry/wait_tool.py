"""`clock_wait`, for agents that cannot sleep. It counts as waiting, not as a call."""

from typing import Annotated

from pydantic import Field

from complexmcp.scenario.section import MAX_TIME_S
from complexmcp.servers.records import Record
from complexmcp.servers.server import SimServer, tool
from complexmcp.servers.tools import tools_of


class Waited(Record):
    waited_s: float


class Clock(SimServer):
    @tool
    def wait(self, seconds: Annotated[float, Field(ge=0, le=MAX_TIME_S)]) -> Waited:
        """Wait for a number of seconds, as before a retry."""
        return Waited(waited_s=seconds)


(WAIT_TOOL,) = tools_of(Clock)
