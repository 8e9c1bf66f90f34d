"""This module has all that is needed to write servers, recipes, task grammars and faults.

The bundled catalogue uses nothing else.
"""

from complexmcp.baselines.policy import PolicyContext
from complexmcp.core.errors import ToolError
from complexmcp.core.images import Drawing, Image
from complexmcp.core.rng import Rng
from complexmcp.faults.custom import CustomFault, FaultCall
from complexmcp.tasks.expressions import Ref, derive, prose, template
from complexmcp.tasks.generator.grammar import Subject, TaskGrammar
from complexmcp.tasks.jobs import JobBuilder, SimulatedUser, job, time_of_day
from complexmcp.tasks.recipe import Plan, recipe
from complexmcp.world.records import Cursor, Lifecycle, Limit, Page, Record, page, ungraded
from complexmcp.world.server import IdempotencyKey, SimServer, Slow, tool
from complexmcp.world.state import World
from complexmcp.world.tables import InitialState, Row, table

# These older spellings keep working. The manual shows only the new ones.
Luck = Rng
Phrasebook = TaskGrammar
Seeded = InitialState
incidental = ungraded

__all__ = [
    "Cursor",
    "CustomFault",
    "Drawing",
    "FaultCall",
    "IdempotencyKey",
    "Image",
    "InitialState",
    "JobBuilder",
    "Lifecycle",
    "Limit",
    "Luck",
    "Page",
    "Phrasebook",
    "Plan",
    "PolicyContext",
    "Record",
    "Ref",
    "Rng",
    "Row",
    "Seeded",
    "SimServer",
    "SimulatedUser",
    "Slow",
    "Subject",
    "TaskGrammar",
    "ToolError",
    "World",
    "derive",
    "incidental",
    "job",
    "page",
    "prose",
    "recipe",
    "table",
    "template",
    "time_of_day",
    "tool",
    "ungraded",
]
