"""The help desk holds customers' tickets, the replies to them, and the service levels owed."""

from datetime import date, timedelta
from typing import Annotated, Literal, get_args

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    InitialState,
    Lifecycle,
    Limit,
    Page,
    Record,
    Row,
    SimServer,
    ToolError,
    page,
    table,
    tool,
)
from servers_sim.erp import Customer, CustomerId, Erp, OrderStatus, Tier, customers, orders
from servers_sim.search import search
from servers_sim.staff import EmployeeId, employees, someone_in

TicketId = Annotated[str, "A support ticket's id, such as TKT-123456."]
Body = Annotated[str, Field(min_length=1, max_length=5_000)]
Priority = Literal["low", "normal", "high"]
TicketStatus = Literal["open", "escalated", "resolved", "closed"]

ACTIVE: tuple[TicketStatus, ...] = ("open", "escalated")
TICKET = Lifecycle[TicketStatus](
    "ticket",
    escalate=(["open"], "escalated"),
    resolve=(ACTIVE, "resolved"),
    reopen=(["resolved"], "open"),
    close=(["resolved"], "closed"),
)

_SUBJECTS: dict[OrderStatus, tuple[str, ...]] = {
    "pending": ("My card was declined", "Can I pay by invoice?"),
    "paid": ("When will my order ship?", "I need a receipt"),
    "shipped": ("Where is my parcel?", "Tracking has not moved"),
    "delivered": ("The box arrived dented", "A part is missing"),
    "cancelled": ("Why was my order cancelled?", "I am waiting for my refund"),
}


class Ticket(Record):
    ticket_id: str
    customer_id: str
    order_id: str | None
    subject: str
    description: str
    priority: Priority
    status: TicketStatus
    assignee_id: str | None
    opened_on: date
    age_days: int


class Reply(Record):
    reply_id: str
    ticket_id: str
    body: str
    internal: bool
    written_on: date

    is_sent = True


class SlaPolicy(Record):
    tier: Tier
    priority: Priority
    resolve_within_days: int
    escalation_contact_id: str


class Workload(Record):
    employee_id: str
    name: str
    active_tickets: int


@table("TKT", size=2, per=customers)
def tickets(row: Row) -> Ticket:
    """Build a ticket.

    A ticket is about one of its customer's orders, and is younger than that order.
    """
    first_order = row.index // 2 * orders.per_parent
    order = row.other(orders, first_order + row.below(orders.per_parent))
    age_days = row.between(1, min(16, (row.seeded.today - order.placed_on).days))
    status: TicketStatus = row.pick(("open", "open", "open", "escalated", "resolved", "closed"))
    unassigned = status == "open" and row.chance(0.25)
    return Ticket(
        ticket_id=row.id,
        customer_id=order.customer_id,
        order_id=order.order_id,
        subject=row.pick(_SUBJECTS[order.status]),
        description=row.pick(row.pools.sentences),
        priority=row.pick(get_args(Priority)),
        status=status,
        assignee_id=None if unassigned else someone_in("support", row),
        opened_on=row.seeded.today - timedelta(days=age_days),
        age_days=age_days,
    )


@table("RPL", size=1, per=tickets)
def replies(row: Row) -> Reply | None:
    ticket = row.parent(tickets)
    if ticket.status in ACTIVE and (ticket.assignee_id is None or row.chance(0.5)):
        return None
    return Reply(
        reply_id=row.id,
        ticket_id=ticket.ticket_id,
        body=row.pick(row.pools.sentences),
        internal=False,
        written_on=row.days_ago(1, ticket.age_days),
    )


def _team_ids(seeded: InitialState) -> tuple[str, ...]:
    everyone = map(seeded[employees].at, range(employees.size))
    return tuple(each.employee_id for each in everyone if each and each.team == "support")


class Support(SimServer):
    """Customer support tickets, their replies, and the service levels that apply to them."""

    depends_on = ("erp",)
    hint = "A 409 can mean that the ticket's status forbids it: read it before trying again."

    @tool
    def get_ticket(self, ticket_id: TicketId) -> Ticket:
        """Get a support ticket's customer, order, priority, status, assignee and age in days."""
        return self[tickets].get(ticket_id)

    @tool
    def list_tickets(
        self, customer_id: CustomerId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Ticket]:
        """List a customer's support tickets, newest first."""
        own = sorted(self[tickets].of(customer_id), key=lambda each: each.age_days)
        return page(own, cursor, limit)

    @tool(per_minute=30)
    def search_tickets(
        self,
        query: Annotated[str, "Text in the subject or description. Empty for any ticket."] = "",
        status: TicketStatus | None = None,
        priority: Priority | None = None,
        assignee_id: EmployeeId | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Ticket]:
        """Search the help desk's queue by text, status, priority or assignee, newest first."""
        matching = search(self[tickets], query, lambda each: f"{each.subject}\n{each.description}")
        found = (
            each
            for each in matching
            if status in (None, each.status)
            and priority in (None, each.priority)
            and assignee_id in (None, each.assignee_id)
        )
        return page(sorted(found, key=lambda each: each.age_days), cursor, limit)

    @tool(writes=True, read_back="support_list_tickets")
    def create_ticket(
        self,
        customer_id: CustomerId,
        subject: Annotated[str, Field(min_length=1, max_length=200)],
        description: Body,
        priority: Priority = "normal",
        order_id: Annotated[str | None, "The customer's order that it is about, if any."] = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Ticket:
        """Open a new, unassigned support ticket for a customer."""
        self[customers].get(customer_id)
        if order_id is not None and self[orders].get(order_id).customer_id != customer_id:
            raise ToolError(
                422, f"Order {order_id} is another customer's.", advice="Check whose it is."
            )
        return self[tickets].create(
            lambda ticket_id: Ticket(
                ticket_id=ticket_id,
                customer_id=customer_id,
                order_id=order_id,
                subject=subject,
                description=description,
                priority=priority,
                status="open",
                assignee_id=None,
                opened_on=self.today,
                age_days=0,
            ),
            customer_id,
        )

    @tool
    def list_workloads(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Workload]:
        """List the support team's members, and how many open or escalated tickets each holds."""
        held = [each.assignee_id for each in self[tickets] if each.status in ACTIVE]
        workloads = (
            Workload(
                employee_id=e.employee_id, name=e.name, active_tickets=held.count(e.employee_id)
            )
            for e in self[employees]
            if e.team == "support"
        )
        return page(workloads, cursor, limit)

    @tool(writes=True, read_back="support_get_ticket")
    def assign_ticket(self, ticket_id: TicketId, assignee_id: EmployeeId) -> Ticket:
        """Give a support ticket to a member of the support team, without changing its status."""
        self._check_active(ticket_id)
        self._check_in_team(assignee_id)
        return self[tickets].update(ticket_id, assignee_id=assignee_id)

    @tool(writes=True, read_back="support_get_ticket")
    def set_priority(self, ticket_id: TicketId, priority: Priority) -> Ticket:
        """Raise or lower a support ticket's priority, and with it the time allowed."""
        self._check_active(ticket_id)
        return self[tickets].update(ticket_id, priority=priority)

    @tool
    def list_replies(
        self, ticket_id: TicketId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Reply]:
        """Read the replies and internal notes on a support ticket, newest first."""
        own = sorted(self[replies].of(ticket_id), key=lambda each: each.written_on, reverse=True)
        return page(own, cursor, limit)

    @tool(writes=True, read_back="support_list_replies", risky=True)
    def reply_to_ticket(self, ticket_id: TicketId, body: Body) -> Reply:
        """Send the customer a reply on their open or escalated support ticket."""
        self._check_active(ticket_id)
        return self._write(ticket_id, body, internal=False)

    @tool(writes=True, read_back="support_list_replies")
    def add_note(self, ticket_id: TicketId, body: Body) -> Reply:
        """Leave an internal note on a support ticket. The customer does not see it."""
        self[tickets].get(ticket_id)
        return self._write(ticket_id, body, internal=True)

    @tool(policy=True)
    def get_sla_policy(
        self, tier: Annotated[Tier, "The customer's loyalty tier."], priority: Priority
    ) -> SlaPolicy:
        """Get the days that the SLA allows for resolving a ticket, and whom to escalate it to."""
        seeded = self.world.seeded
        rng = seeded.rng("service levels")
        longest, per_tier, per_priority = (
            rng.between(9, 12),
            rng.between(1, 2),
            rng.between(1, 2),
        )
        days = longest - per_tier * get_args(Tier).index(tier)
        days -= per_priority * get_args(Priority).index(priority)
        contact_id = seeded.rng("escalation contact", tier).pick(seeded.once(_team_ids))
        return SlaPolicy(
            tier=tier, priority=priority, resolve_within_days=days, escalation_contact_id=contact_id
        )

    @tool(writes=True, read_back="support_get_ticket")
    def escalate_ticket(self, ticket_id: TicketId, assignee_id: EmployeeId) -> Ticket:
        """Mark an open support ticket as escalated, and hand it to the given team member."""
        status = TICKET.after("escalate", self[tickets].get(ticket_id).status)
        self._check_in_team(assignee_id)
        return self[tickets].update(ticket_id, status=status, assignee_id=assignee_id)

    @tool(writes=True, read_back="support_get_ticket")
    def resolve_ticket(self, ticket_id: TicketId) -> Ticket:
        """Mark a support ticket as solved. It needs an assignee, and a reply to the customer."""
        ticket = self[tickets].get(ticket_id)
        status = TICKET.after("resolve", ticket.status)
        if ticket.assignee_id is None:
            raise ToolError(422, "Nobody has this ticket.", advice="Assign it first.")
        if all(each.internal for each in self[replies].of(ticket_id)):
            raise ToolError(422, "The customer has had no answer.", advice="Reply to them first.")
        return self[tickets].update(ticket_id, status=status)

    @tool(writes=True, read_back="support_get_ticket")
    def reopen_ticket(self, ticket_id: TicketId) -> Ticket:
        """Put a resolved support ticket back in the queue, as when the problem has come back."""
        status = TICKET.after("reopen", self[tickets].get(ticket_id).status)
        return self[tickets].update(ticket_id, status=status)

    @tool(writes=True, read_back="support_get_ticket", risky=True)
    def close_ticket(self, ticket_id: TicketId) -> Ticket:
        """Close a resolved support ticket for good. It cannot be reopened."""
        status = TICKET.after("close", self[tickets].get(ticket_id).status)
        return self[tickets].update(ticket_id, status=status)

    @tool(fallback_for="erp_get_customer")
    def get_customer_profile(self, customer_id: CustomerId) -> Customer:
        """Get the help desk's copy of a customer's name, email address, city and loyalty tier."""
        return Erp(self.world).get_customer(customer_id)

    def _check_active(self, ticket_id: str) -> None:
        if (status := self[tickets].get(ticket_id).status) not in ACTIVE:
            raise ToolError(409, f"This ticket is {status}, and must be open or escalated.")

    def _check_in_team(self, employee_id: str) -> None:
        if (team := self[employees].get(employee_id).team) != "support":
            raise ToolError(
                422, f"{employee_id} is in {team}.", advice="Choose someone in support."
            )

    def _write(self, ticket_id: str, body: str, *, internal: bool) -> Reply:
        return self[replies].create(
            lambda reply_id: Reply(
                reply_id=reply_id,
                ticket_id=ticket_id,
                body=body,
                internal=internal,
                written_on=self.today,
            ),
            ticket_id,
            internal,
        )
