"""The notes server keeps pages in a tree, and trashes or restores a page with all under it."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.notes import (
    Block,
    BlockId,
    BlockKind,
    NotePage,
    NotePageId,
    PageState,
    blocks,
    note_pages,
)
from servers_sim.search import search
from servers_sim.sheets import CellRange, Reading, WorkbookId, cells, read_area
from servers_sim.sheets.formulas import parse_area
from servers_sim.staff import EmployeeId, employees

Parent = Annotated[
    str | None, "The id of the page above, such as NPG-123456. Null for the top level."
]

PAGE = Lifecycle[PageState](
    "page",
    edit=(["editable"], "editable"),
    lock=(["editable"], "locked"),
    unlock=(["locked"], "editable"),
    trash=(["editable"], "trashed"),
    restore=(["trashed"], "editable"),
)


class NotePages(Record):
    pages: tuple[NotePage, ...]


class Notes(SimServer):
    """A workspace of nested pages, with to-dos, locks and a trash."""

    hint = "If a 409 says that a page is locked or trashed, retrying will not help."

    @tool
    def search_pages(
        self,
        query: Annotated[str, "All or part of the title. Empty for every page."] = "",
        parent_page_id: Annotated[
            str | None, "Only the pages right under this one, such as NPG-123456."
        ] = None,
        cursor: Cursor = None,
        limit: Limit = 50,
    ) -> Page[NotePage]:
        """Find pages of the notes workspace by title or parent, those in the trash included."""
        if parent_page_id is not None:
            self[note_pages].get(parent_page_id)
        titled = search(self[note_pages], query, lambda each: each.title)
        found = (each for each in titled if parent_page_id in (None, each.parent_page_id))
        return page(found, cursor, limit)

    @tool(per_minute=40)
    def get_page(self, note_page_id: NotePageId) -> NotePage:
        """Get a notes page's title, parent and owner, and whether it is locked or trashed."""
        return self[note_pages].get(note_page_id)

    @tool(batch_of="notes_get_page")
    def get_pages(
        self,
        note_page_ids: Annotated[
            list[str], Field(max_length=50), "Up to 50 ids, such as NPG-123456."
        ],
    ) -> NotePages:
        """Get several notes pages in one call, which spares the rate limit."""
        return NotePages(pages=tuple(map(self[note_pages].get, note_page_ids)))

    @tool(writes=True, read_back="notes_search_pages")
    def create_page(
        self,
        title: Annotated[str, Field(min_length=1, max_length=120)],
        owner_id: EmployeeId,
        parent_page_id: Parent,
        idempotency_key: IdempotencyKey = None,
    ) -> NotePage:
        """Create an empty notes page, at the top level or under an editable page."""
        self[employees].get(owner_id)
        self._check_editable(parent_page_id)
        return self[note_pages].create(
            lambda key: NotePage(
                note_page_id=key,
                title=title,
                parent_page_id=parent_page_id,
                owner_id=owner_id,
                state="editable",
            ),
            parent_page_id or "",
            title,
        )

    @tool(writes=True, read_back="notes_get_page")
    def move_page(self, note_page_id: NotePageId, parent_page_id: Parent) -> NotePage:
        """Move a notes page, with all that is under it, to another parent."""
        self._check_editable(note_page_id)
        self._check_editable(parent_page_id)
        if any(each.note_page_id == parent_page_id for each in self._subtree(note_page_id)):
            raise ToolError(422, "A page cannot go under itself or one of its own subpages.")
        return self[note_pages].update(note_page_id, parent_page_id=parent_page_id)

    @tool(writes=True, read_back="notes_get_page")
    def set_locked(self, note_page_id: NotePageId, locked: bool) -> NotePage:
        """Lock a notes page against edits, moves and trashing, or unlock it."""
        state = PAGE.after("lock" if locked else "unlock", self.get_page(note_page_id).state)
        return self[note_pages].update(note_page_id, state=state)

    @tool(writes=True, read_back="notes_get_page")
    def trash_page(self, note_page_id: NotePageId) -> NotePage:
        """Move a notes page and its subpages to the trash, unless any of them is locked."""
        state = PAGE.after("trash", self.get_page(note_page_id).state)
        for each in self._subtree(note_page_id):
            if each.state == "locked":
                raise ToolError(409, f"Its subpage {each.note_page_id} is locked.")
            if each.state == "editable":
                self[note_pages].update(each.note_page_id, state=state, trashed_with=note_page_id)
        return self.get_page(note_page_id)

    @tool(writes=True, read_back="notes_get_page")
    def restore_page(self, note_page_id: NotePageId) -> NotePage:
        """Bring a notes page back from the trash, with the subpages that went there with it."""
        trashed = self.get_page(note_page_id)
        state = PAGE.after("restore", trashed.state)
        if (above := trashed.parent_page_id) and self.get_page(above).state == "trashed":
            raise ToolError(409, f"Its parent {above} is in the trash: restore that first.")
        for each in self._subtree(note_page_id):
            if each.trashed_with == note_page_id:
                self[note_pages].update(each.note_page_id, state=state, trashed_with=None)
        return self.get_page(note_page_id)

    @tool
    def list_blocks(
        self, note_page_id: NotePageId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Block]:
        """Read a notes page's content: its paragraphs, and its to-dos with their assignees."""
        return page(self[blocks].of(note_page_id), cursor, limit)

    @tool(writes=True, read_back="notes_list_blocks")
    def add_block(
        self,
        note_page_id: NotePageId,
        kind: BlockKind,
        text: Annotated[str, Field(min_length=1, max_length=2000)],
        assignee_id: Annotated[str | None, "Who is to do a to-do, such as EMP-123456."] = None,
    ) -> Block:
        """Add a paragraph or an open to-do to an editable notes page."""
        self._check_editable(note_page_id)
        if assignee_id is not None:
            self[employees].get(assignee_id)
            if kind != "todo":
                raise ToolError(422, "Only a to-do can have an assignee.")
        return self[blocks].create(
            lambda key: Block(
                block_id=key,
                note_page_id=note_page_id,
                kind=kind,
                text=text,
                done=False if kind == "todo" else None,
                assignee_id=assignee_id,
            ),
            note_page_id,
            kind,
        )

    @tool(writes=True, read_back="notes_list_blocks")
    def set_todo_done(self, note_page_id: NotePageId, block_id: BlockId, done: bool) -> Block:
        """Tick off a to-do on an editable notes page, or open it again."""
        self._check_editable(note_page_id)
        block = self[blocks].get(block_id)
        if (block.note_page_id, block.kind) != (note_page_id, "todo"):
            raise ToolError(422, f"{block_id} is not a to-do on that page.")
        return self[blocks].update(block_id, done=done)

    @tool(fallback_for="sheets_read_range")
    def preview_sheet_embed(
        self,
        workbook_id: WorkbookId,
        cell_range: CellRange,
        cursor: Cursor = None,
        limit: Limit = 50,
    ) -> Page[Reading]:
        """Show a range of a workbook as a notes page would embed it, with live values."""
        return page(read_area(self[cells].of(workbook_id), parse_area(cell_range)), cursor, limit)

    def _check_editable(self, note_page_id: str | None) -> None:
        """Refuse if the page cannot be edited. None is the top level, which is always open."""
        if note_page_id is not None:
            PAGE.after("edit", self.get_page(note_page_id).state)

    def _subtree(self, note_page_id: str) -> Iterator[NotePage]:
        """Return a page and all that is under it, as they were before the caller changed any."""
        everything, waiting = list(self[note_pages]), [self.get_page(note_page_id)]
        while waiting:
            yield (top := waiting.pop())
            waiting += [each for each in everything if each.parent_page_id == top.note_page_id]
