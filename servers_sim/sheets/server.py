"""The spreadsheet server lets no formulas form a cycle, and no protected cell change."""

from typing import Annotated

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Limit,
    Page,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.chat import Channel, ChannelId, channels
from servers_sim.search import search
from servers_sim.sheets import (
    Cell,
    CellRange,
    Reading,
    Workbook,
    WorkbookId,
    cells,
    read_area,
    workbooks,
)
from servers_sim.sheets.formulas import parse_address, parse_area, parse_formula
from servers_sim.staff import EmployeeId, employees

Address = Annotated[str, "A cell's column and row, such as B2."]
Value = Annotated[
    Annotated[float, Field(ge=-1e12, le=1e12)]
    | Annotated[str, Field(min_length=1, max_length=500)],
    "A number, or text. Digits in quotes are text, which formulas skip.",
]


class Sheets(SimServer):
    """Workbooks, cells, formulas and protected ranges."""

    hint = "A 403 can mean that the cell is protected, or that the employee is not the owner."

    @tool
    def search_workbooks(
        self,
        query: Annotated[str, "All or part of the title. Empty for every workbook."] = "",
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Workbook]:
        """Find spreadsheet workbooks by title."""
        return page(search(self[workbooks], query, lambda each: each.title), cursor, limit)

    @tool
    def get_workbook(self, workbook_id: WorkbookId) -> Workbook:
        """Get a workbook's title, owner and protected ranges."""
        return self[workbooks].get(workbook_id)

    @tool(writes=True, read_back="sheets_search_workbooks")
    def create_workbook(
        self,
        title: Annotated[str, Field(min_length=1, max_length=120)],
        owner_id: EmployeeId,
        idempotency_key: IdempotencyKey = None,
    ) -> Workbook:
        """Start an empty workbook, with cells from A1 to H40."""
        self[employees].get(owner_id)
        return self[workbooks].create(
            lambda key: Workbook(
                workbook_id=key, title=title, owner_id=owner_id, protected_ranges=()
            ),
            title,
            owner_id,
        )

    @tool(writes=True, read_back="sheets_get_workbook")
    def transfer_workbook(self, workbook_id: WorkbookId, owner_id: EmployeeId) -> Workbook:
        """Give a workbook a new owner, who alone can then lift its protections."""
        self[employees].get(owner_id)
        return self[workbooks].update(workbook_id, owner_id=owner_id)

    @tool(per_minute=60)
    def get_cell(self, workbook_id: WorkbookId, address: Address) -> Reading:
        """Get one cell's current value, and its formula if it has one."""
        address = parse_address(address)
        filled = read_area(self[cells].of(workbook_id), parse_area(address))
        return filled[0] if filled else Reading(address=address, value=None, formula=None)

    @tool
    def read_range(
        self,
        workbook_id: WorkbookId,
        cell_range: CellRange,
        cursor: Cursor = None,
        limit: Limit = 50,
    ) -> Page[Reading]:
        """Read the values and formulas of a range of cells, row by row, skipping empty ones."""
        return page(read_area(self[cells].of(workbook_id), parse_area(cell_range)), cursor, limit)

    @tool(writes=True, read_back="sheets_get_cell")
    def write_cell(self, workbook_id: WorkbookId, address: Address, value: Value) -> Reading:
        """Put a number or text in a cell. Text stays text, even if it starts with =."""
        return self._fill(workbook_id, parse_address(address), value, None)

    @tool(writes=True, read_back="sheets_get_cell")
    def set_formula(
        self,
        workbook_id: WorkbookId,
        address: Address,
        formula: Annotated[str, Field(max_length=200), "Such as =SUM(B2:B9) or =MAX(A1,C1:C4)."],
    ) -> Reading:
        """Make a cell the SUM, AVERAGE, MIN, MAX, COUNT or PRODUCT of other cells."""
        return self._fill(workbook_id, parse_address(address), None, str(parse_formula(formula)))

    @tool(writes=True, read_back="sheets_read_range")
    def clear_range(self, workbook_id: WorkbookId, cell_range: CellRange) -> Workbook:
        """Empty every cell of a range, or none of them if any is protected."""
        addresses = parse_area(cell_range).addresses
        self._check_unprotected(workbook_id, *addresses)
        for cell in self[cells].of(workbook_id):
            if cell.address in addresses:
                self[cells].update(cell.cell_id, literal=None, formula=None)
        return self[workbooks].get(workbook_id)

    @tool(writes=True, read_back="sheets_get_workbook")
    def protect_range(self, workbook_id: WorkbookId, cell_range: CellRange) -> Workbook:
        """Protect a range of cells from edits. Its formulas go on recalculating."""
        ranges = {*self[workbooks].get(workbook_id).protected_ranges, str(parse_area(cell_range))}
        return self[workbooks].update(workbook_id, protected_ranges=tuple(sorted(ranges)))

    @tool(writes=True, read_back="sheets_get_workbook")
    def unprotect_range(
        self, workbook_id: WorkbookId, cell_range: CellRange, owner_id: EmployeeId
    ) -> Workbook:
        """Lift one of a workbook's protected ranges, in the name of the workbook's owner."""
        workbook, lifted = self[workbooks].get(workbook_id), str(parse_area(cell_range))
        if owner_id != workbook.owner_id:
            raise ToolError(403, "Only the workbook's owner can lift a protection.")
        if lifted not in workbook.protected_ranges:
            raise ToolError(404, f"{lifted} is not one of the workbook's protected ranges.")
        kept = tuple(each for each in workbook.protected_ranges if each != lifted)
        return self[workbooks].update(workbook_id, protected_ranges=kept)

    @tool(fallback_for="chat_get_channel")
    def look_up_share_group(self, channel_id: ChannelId) -> Channel:
        """See whom sharing a workbook with a chat channel would reach: its owner and members."""
        return self[channels].get(channel_id)

    def _check_unprotected(self, workbook_id: str, *addresses: str) -> None:
        for protected in self[workbooks].get(workbook_id).protected_ranges:
            if not set(addresses).isdisjoint(parse_area(protected).addresses):
                raise ToolError(403, f"The range {protected} is protected.")

    def _fill(
        self, workbook_id: str, address: str, literal: float | str | None, formula: str | None
    ) -> Reading:
        """Write a cell. Reading it back finds any cycle, and that refusal undoes the write."""
        self._check_unprotected(workbook_id, address)
        if old := [each for each in self[cells].of(workbook_id) if each.address == address]:
            self[cells].update(old[0].cell_id, literal=literal, formula=formula)
        else:
            self[cells].create(
                lambda key: Cell(
                    cell_id=key,
                    workbook_id=workbook_id,
                    address=address,
                    literal=literal,
                    formula=formula,
                ),
                workbook_id,
                address,
            )
        return self.get_cell(workbook_id, address)
