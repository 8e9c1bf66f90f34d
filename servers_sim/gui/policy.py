"""The reference policies decide each action from the last picture, so no fault can mislead them."""

from collections.abc import Mapping
from typing import Any, get_args

from complexmcp.authoring import PolicyContext
from servers_sim.erp import Tier

Seen = dict[str, Any]
"""A widget as a picture's facts describe it."""
Action = tuple[str, dict[str, Any]]
"""A tool and its arguments."""

TICKET_SUBJECT = "For the back office"
_ESCAPE: Action = "gui_key", {"key": "escape"}


async def work_inbox(context: PolicyContext) -> None:
    """Try the API, and then do the inbox's open requests on the screen."""
    await context.try_call("erp_search_customers", {"query": ""})
    clerk = Clerk(context)
    await clerk.act(("gui_screenshot", {}))
    for text in await clerk.read_inbox():
        await clerk.carry_out(context.meaning(text))


async def work_tickets(context: PolicyContext) -> None:
    """Do what each ticket asks on the screen, and hand it to the account manager shown there."""
    tickets = await context.list_all("support_search_tickets", query=TICKET_SUBJECT, status="open")
    team = await context.list_all("support_list_workloads")
    clerk = Clerk(context)
    await clerk.act(("gui_screenshot", {}))
    for ticket in tickets:
        subject = {"subject": {"Id": ticket["customer_id"]}}
        await clerk.carry_out(context.meaning(ticket["description"]) | subject)
        manager = clerk.details["Account manager"]
        key = next(each["employee_id"] for each in team if _reads_as(manager, each["name"]))
        await context.call("support_assign_ticket", ticket_id=ticket["ticket_id"], assignee_id=key)


class Clerk:
    """A clerk works the application, and checks the screen after every action."""

    def __init__(self, context: PolicyContext) -> None:
        self._context = context
        self._widgets: list[Seen] = []

    @property
    def details(self) -> dict[str, str]:
        return {each["label"]: each["value"] for each in self._all("detail")}

    async def act(self, action: Action | None) -> None:
        """Take an action, and then get past any pop-up, sign-in page or wait."""
        while action:
            self._widgets = (await self._context.call(action[0], **action[1]))["screen"]
            action = self._find_way_past()

    async def read_inbox(self) -> list[str]:
        statuses: dict[str, str] = {}
        while self._heading != "Inbox":
            await self._click(self._find("tab", "Inbox"))
        while True:
            statuses |= {it["cells"]["Request"]: it["cells"]["Status"] for it in self._all("row")}
            if not any("Scroll for more" in each["label"] for each in self._all("text")):
                return [text for text, status in statuses.items() if status == "open"]
            # One row fewer than a page, since a banner may take that row's place.
            await self.act(("gui_scroll", {"direction": "down", "rows": len(self._all("row")) - 1}))

    async def carry_out(self, request: Seen) -> None:
        """Do one request, and end on the page of its customer or product."""
        page, subject = "Product" if request["kind"] == "price" else "Customer", request["subject"]
        await self._open(page, subject)
        match request["kind"]:
            case "order":
                await self._order(subject, request["product"], request["quantity"])
            case "cancel":
                while rows := self._find_pending(Goods=request["goods"]):
                    await self._cancel(subject, rows[0])
            case "tier":
                tiers = get_args(Tier)
                tier = tiers[tiers.index(self.details["Tier"]) + request["step"]]
                await self._set(page, subject, "Tier", tier)
            case "price":
                price = float(self.details["Price"]) + request["change"]
                await self._set(page, subject, "Price", f"{price:.2f}")

    async def _order(self, customer: Seen, product: str, quantity: int) -> None:
        while len(rows := self._find_pending(Goods=f"{quantity} x {product}")) != 1:
            if rows:
                await self._cancel(customer, rows[0])
            else:
                values = {"Product": product, "Quantity": str(quantity)}
                await self._submit("New order", values, "Place order")
                await self._open("Customer", customer)

    async def _cancel(self, customer: Seen, row: Seen) -> None:
        await self._click(row)
        while self._heading == "Order" and self.details["Id"] == row["cells"]["Id"]:
            await self._click(self._find("button", "Cancel order"))
            while any(each["label"] == "Cancel this order?" for each in self._all("dialog")):
                await self._click(self._find("button", "Yes"))
        await self._open("Customer", customer)

    async def _set(self, page: str, subject: Seen, label: str, value: str) -> None:
        while self.details[label] != value:
            await self._submit(f"Change {label.lower()}", {label: value}, "Save")
            await self._open(page, subject)

    async def _submit(self, form: str, values: Mapping[str, str], button: str) -> None:
        await self._click(self._find("button", form))
        while self._heading == form:
            fields = self._all("field") + self._all("select")
            if wrong := next((it for it in fields if it["value"] != values[it["label"]]), None):
                await self.act(self._plan_entry(wrong, values[wrong["label"]]))
            elif self._all("option"):
                await self.act(_ESCAPE)
            else:
                await self._click(self._find("button", button))

    async def _open(self, page: str, subject: Mapping[str, str]) -> None:
        """Go to a record's page, by way of its list if need be."""
        while not (self._heading == page and _shows(self.details, subject)):
            if self._all("dialog"):
                await self.act(_ESCAPE)
            elif self._heading != f"{page}s":
                await self._click(self._find("tab", f"{page}s"))
            elif rows := [each for each in self._all("row") if _shows(each["cells"], subject)]:
                await self._click(rows[0])
            else:
                query = subject.get("Id") or subject["Name"]
                await self.act(self._plan_entry(self._find("field", "Search"), query))

    async def _click(self, widget: Seen) -> None:
        await self.act(_aim_at(widget))

    def _plan_entry(self, field: Seen, value: str) -> Action:
        """Return the next action that brings a field closer to holding a value."""
        if field["role"] == "select":
            options = (each for each in self._all("option") if each["label"] == value)
            return _aim_at(next(options, field))
        if not field["is_focused"]:
            return _aim_at(field)
        if field["value"] and not field["is_selected"]:
            return "gui_key", {"key": "ctrl+a"}
        return "gui_type", {"text": value}

    def _find_way_past(self) -> Action | None:
        if self._all("dialog") and len(buttons := self._all("button")) == 1:
            return _aim_at(buttons[0])
        if self._heading == "Loading…":
            return "gui_screenshot", {"wait_s": 15}
        if self._heading == "Sign in":
            field, code = self._find("field", "Staff code"), self._context.request["staff_code"]
            is_filled = field["value"] == code
            return _aim_at(self._all("button")[0]) if is_filled else self._plan_entry(field, code)
        return None

    def _find_pending(self, **cells: str) -> list[Seen]:
        return [it for it in self._all("row") if _shows(it["cells"], cells | {"Status": "pending"})]

    @property
    def _heading(self) -> str:
        return next((each["label"] for each in self._all("heading")), "")

    def _all(self, role: str) -> list[Seen]:
        return [each for each in self._widgets if each["role"] == role]

    def _find(self, role: str, label: str) -> Seen:
        return next(each for each in self._all(role) if each["label"] == label)


def _aim_at(widget: Seen) -> Action:
    left, top, width, height = widget["box"]
    return "gui_click", {"x": left + width // 2, "y": top + height // 2}


def _shows(shown: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(_reads_as(shown[label], value) for label, value in wanted.items())


def _reads_as(shown: str, text: str) -> bool:
    return text.startswith(shown[:-1]) if shown.endswith("…") else shown == text
