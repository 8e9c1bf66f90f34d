"""Everything that is fixed before an episode starts. Episodes share it, and none changes it."""

from dataclasses import dataclass

from complexmcp.faults.aiming import Aim
from complexmcp.registry.lineup import Lineup
from complexmcp.scenario.model import Scenario
from complexmcp.servers.tables import Seeded
from complexmcp.tasks.task import Task


@dataclass(frozen=True, slots=True)
class Stage:
    scenario: Scenario
    aims: tuple[Aim, ...]
    seeded: Seeded
    task: Task
    lineup: Lineup

    @property
    def seed(self) -> int:
        return self.seeded.seed
