"""Which of the counts that a golden path lowers can be left open to outsiders."""

from collections.abc import Sequence

from complexmcp.faults.stakes import Stake
from complexmcp.servers.world import World
from complexmcp.tasks.recording import Recording
from complexmcp.tasks.task import Step


def find_stakes(
    calls: Sequence[Recording], steps: Sequence[Step], world: World
) -> tuple[Stake, ...]:
    tables = {
        each.rows.name: each.rows.table for each in world.journal if each.rows.table.contested
    }
    if not tables:
        return ()
    looked_at = {name for call in calls if not call.changes for name, _ in call.reads}
    used = {value for step in steps for value in step.yields}
    stakes = []
    for step in steps:
        for change in step.changes:
            source = tables.get(change.table)
            if source and source.contested and change.before and change.after:
                before, after = change.before[source.contested], change.after[source.contested]
                if after < before and change.table not in looked_at and after not in used:
                    stakes.append(Stake(source, change.key, step.tool))
    return tuple(dict.fromkeys(stakes))
