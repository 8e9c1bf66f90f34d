"""Everything for writing servers, recipes and phrasebooks. Our catalogue uses nothing else."""

from complexmcp.seeds import Luck
from complexmcp.servers.lifecycle import Lifecycle
from complexmcp.servers.paging import Cursor, Limit, Page, page
from complexmcp.servers.records import Record, incidental
from complexmcp.servers.server import IdempotencyKey, SimServer, Slow, tool
from complexmcp.servers.tables import Row, Seeded, table
from complexmcp.servers.tool_error import ToolError
from complexmcp.tasks.expressions import Ref, derive, prose, template
from complexmcp.tasks.generator.phrasebook import Phrasebook
from complexmcp.tasks.generator.subject import Subject
from complexmcp.tasks.plan import Plan, recipe

__all__ = [
    "Cursor",
    "IdempotencyKey",
    "Lifecycle",
    "Limit",
    "Luck",
    "Page",
    "Phrasebook",
    "Plan",
    "Record",
    "Ref",
    "Row",
    "Seeded",
    "SimServer",
    "Slow",
    "Subject",
    "ToolError",
    "derive",
    "incidental",
    "page",
    "prose",
    "recipe",
    "table",
    "template",
    "tool",
]
