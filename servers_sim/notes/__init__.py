"""The notes workspace is a tree of pages, each of which is a list of blocks."""

import itertools
from typing import Annotated, Literal

from complexmcp.authoring import Record, Row, table
from servers_sim.calendar import meetings
from servers_sim.sheets import workbooks
from servers_sim.staff import employees

NotePageId = Annotated[str, "A notes page's id, such as NPG-123456."]
BlockId = Annotated[str, "A block's id, such as BLK-123456."]
PageState = Literal["editable", "locked", "trashed"]
BlockKind = Literal["paragraph", "todo"]

_PROJECTS = ("Audit", "Mentoring", "Office move", "Offsite", "Rebrand", "Summer party")
_TITLES = tuple(
    map(" ".join, itertools.product(_PROJECTS, ("checklist", "ideas", "log", "outline")))
)
_CHORES = (
    ("Agree on the budget", "Collect three quotes", "Draft the schedule"),
    ("Book the venue", "Brief the team leads", "Order the supplies"),
    ("Send the invitations", "Share the summary", "File the receipts"),
)
_ROOTS = 4


class NotePage(Record):
    note_page_id: str
    title: str
    parent_page_id: str | None
    owner_id: str
    state: PageState
    trashed_with: str | None = None
    """The page whose trashing took this one to the trash, which may be itself."""

    @property
    def is_void(self) -> bool:
        return self.state == "trashed"


class Block(Record):
    block_id: str
    note_page_id: str
    kind: BlockKind
    text: str
    done: bool | None
    assignee_id: str | None


@table("NPG", size=18)
def note_pages(row: Row) -> NotePage:
    """Build a page of a three-level tree. Only leaves start out locked or in the trash."""
    parent = (row.index - _ROOTS) // 3
    states: tuple[PageState, ...] = ("editable", "editable", "locked", "trashed")
    state = states[row.index % 4] if row.index > _ROOTS else "editable"
    return NotePage(
        note_page_id=row.id,
        title=row.distinct(_TITLES),
        parent_page_id=row.other_id(note_pages, parent) if parent >= 0 else None,
        owner_id=row.other_id(employees),
        state=state,
        trashed_with=row.id if state == "trashed" else None,
    )


@table("BLK", size=4, per=note_pages)
def blocks(row: Row) -> Block:
    """Build a block. A page has a paragraph, then three to-dos, of which the last is open."""
    todo = row.position > 0
    sources = f"Agreed in {row.other_id(meetings)}. The costs are in {row.other_id(workbooks)}."
    return Block(
        block_id=row.id,
        note_page_id=row.other_id(note_pages, row.index // 4),
        kind="todo" if todo else "paragraph",
        text=row.pick(_CHORES[row.position - 1]) if todo else sources,
        done=(row.position < 3 and row.chance(0.5)) if todo else None,
        assignee_id=row.other_id(employees) if todo else None,
    )
