"""Everything that is fixed before an episode starts.

Episodes share it, and none changes it, but for one with real servers, which has a stage of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from complexmcp.faults.aiming import Aim, touched_by
from complexmcp.registry.lineup import Lineup
from complexmcp.scenario.model import Scenario
from complexmcp.servers.real import RealTools
from complexmcp.servers.tables import Seeded
from complexmcp.tasks.task import Task
from complexmcp.tool_spec import ToolListChange
from complexmcp.trace import Listed


@dataclass(frozen=True, slots=True)
class Stage:
    scenario: Scenario
    aims: tuple[Aim, ...]
    seeded: Seeded
    task: Task
    lineup: Lineup
    real: RealTools | None = None

    @property
    def seed(self) -> int:
        return self.seeded.seed

    def relist(self, listing: Listed) -> ToolListChange:
        assert self.real
        return relist(listing, self.real, self.lineup, self.aims)


def relist(listing: Listed, real: RealTools, lineup: Lineup, aims: Sequence[Aim]) -> ToolListChange:
    """Follow a real server's new list. The rules reach whatever has joined it."""
    old = real.listed
    real.update(listing)
    come = {name: tool for name, tool in real.listed.items() if old.get(name) is not tool}
    gone = tuple(name for name in old if name not in real.listed)
    lineup.exchange(gone, come)
    for aim in aims:
        for name in come:
            aim.tools.pop(name, None)
        aim.tools.update(touched_by(aim.fault, come.values()))
    added = tuple(name for name in come if name not in old)
    return ToolListChange(added, gone, tuple(name for name in come if name in old))
