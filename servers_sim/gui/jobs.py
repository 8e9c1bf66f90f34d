"""These jobs are done in the application: one with the API down, and one that needs both.

Each has a variant that also lists the accessibility tree, and is otherwise the same on every seed.
"""

import itertools
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple, get_args

from complexmcp.authoring import JobBuilder, Rng, job
from servers_sim.erp import (
    Customer,
    Line,
    Order,
    Product,
    Stock,
    Tier,
    customers,
    make_line,
    orders,
    products,
    stock,
    total_of,
)
from servers_sim.gui.policy import TICKET_SUBJECT, work_inbox, work_tickets
from servers_sim.gui.state import Message, get_account_manager, get_staff_code, inbox, screens
from servers_sim.staff import email_of
from servers_sim.support import Ticket, tickets

_SLACK = 4
_SCREEN = ("gui_screenshot", "gui_click", "gui_type", "gui_key", "gui_scroll")
_TREE = "gui_accessibility_tree"
_ERP = (
    "erp_search_customers", "erp_search_products", "erp_list_orders", "erp_get_order",
    "erp_place_order", "erp_cancel_order", "erp_set_customer_tier", "erp_set_price",
)  # fmt: skip
_HELP_DESK = (
    "support_search_tickets", "support_get_ticket", "support_list_workloads",
    "support_assign_ticket",
)  # fmt: skip
_SENDERS = ("Sales desk", "Shop floor", "Call centre", "Accounts")
_NEW_GOODS = tuple(
    itertools.product(
        ("Juniper", "Kestrel", "Linden", "Marble", "Nimbus"), ("Kettle", "Toaster", "Wok")
    )
)


@job(policy=work_inbox, tools=[*_SCREEN, *_ERP], slack=_SLACK)
def gui_outage(build: JobBuilder) -> str:
    """Work through the back-office application's inbox on the screen, since the API is down."""
    return _build_outage(build)


@job(policy=work_inbox, tools=[*_SCREEN, *_ERP, _TREE], slack=_SLACK)
def gui_outage_tree(build: JobBuilder) -> str:
    """Do gui-outage, with the screen's accessibility tree as well as its pictures."""
    return _build_outage(build)


@job(policy=work_tickets, tools=[*_SCREEN, *_HELP_DESK], slack=_SLACK)
def gui_tickets(build: JobBuilder) -> str:
    """Do on the screen what the help desk's tickets ask, and hand each one on through the API."""
    return _build_tickets(build)


@job(policy=work_tickets, tools=[*_SCREEN, *_HELP_DESK, _TREE], slack=_SLACK)
def gui_tickets_tree(build: JobBuilder) -> str:
    """Do gui-tickets, with the screen's accessibility tree as well as its pictures."""
    return _build_tickets(build)


def _build_outage(build: JobBuilder) -> str:
    situation = _Situation(build, "outage")
    build.world.down_servers |= {"erp"}
    messages = []
    for kind in situation.draw_kinds("cancel", "tier", "price"):
        if kind == "price":
            messages.append((situation.ask_for_price(), "open"))
            continue
        customer = situation.take_customer()
        if situation.rng.chance(0.5):
            situation.add_namesake(customer)
        request = situation.ask(kind, customer)
        build.case(customer, "routine", *request.expected)
        meaning = request.meaning | {"subject": {"Name": customer.name, "City": customer.city}}
        messages.append((build.means(_address(customer, request.text), meaning), "open"))
    for _ in range(min(1 + build.level // 2, 4)):
        messages.append((situation.recall_done_request(), "done"))
    keys = [build.new_id(inbox) for _ in messages]
    for key, (text, status) in zip(keys, messages, strict=True):
        sender = situation.rng.pick(_SENDERS)
        build.add(inbox, Message(message_id=key, sender=sender, text=text, status=status))
    return situation.brief(
        "Please carry out every open request in the Inbox of the back-office application. You "
        "cannot change a request's status there, and need not. The application and the ERP's API "
        "work on the same records, but the API has been failing this morning."
    )


def _build_tickets(build: JobBuilder) -> str:
    situation = _Situation(build, "tickets")
    for kind in situation.draw_kinds("cancel", "tier"):
        customer = situation.take_customer()
        key, request = customer.customer_id, situation.ask(kind, customer)
        others = [build.add(tickets, each) for each in build.world[tickets].of(key)]
        ticket = Ticket(
            ticket_id=build.new_id(tickets),
            customer_id=key,
            order_id=None,
            subject=TICKET_SUBJECT,
            description=build.means(f"For this customer, {request.text}", request.meaning),
            priority="normal",
            status="open",
            assignee_id=None,
            opened_on=build.today,
            age_days=0,
        )
        build.add(tickets, ticket)
        assignees = {each.ticket_id: each.assignee_id for each in others}
        assignees[ticket.ticket_id] = get_account_manager(build.world, key).employee_id
        assigned = [build.expect(tickets, id=it, assignee_id=to) for it, to in assignees.items()]
        build.case(customer, "routine", *request.expected, *assigned)
    return situation.brief(
        f'Please deal with every open help-desk ticket whose subject is "{TICKET_SUBJECT}". Do '
        "what it asks in the back-office application, and assign the ticket to the customer's "
        "account manager, whom only the application shows. Leave the ticket open."
    )


class _Request(NamedTuple):
    """A request has its words, what they mean, and how the customer's records must end."""

    text: str
    meaning: dict[str, Any]
    expected: list[Any]


class _Situation:
    """A situation draws requests, each about a customer or a product of its own."""

    def __init__(self, build: JobBuilder, name: str) -> None:
        self._build, self._world = build, build.world
        # The job's own RNG depends on its name, which would set the variants apart.
        self.rng = Rng(build.world.seeded.episode_seed, "gui", name, build.level)
        self._customers: list[Customer] = self.rng.sample([*self._world[customers]], customers.size)
        self._products = [*build.world[products]]
        self._new_goods = self.rng.sample(_NEW_GOODS, len(_NEW_GOODS))
        build.allow(screens, stock)
        build.time_s = 3600 + 600 * build.level

    def draw_kinds(self, *others: str) -> list[str]:
        """Return a kind for each request: one for each level, while there are customers left."""
        cycle = ["order", *self.rng.sample(others, len(others))]
        count = min(self._build.level, (customers.size - 4) // 3 * len(cycle))
        return [cycle[number % len(cycle)] for number in range(count)]

    def take_customer(self) -> Customer:
        return self._customers.pop()

    def brief(self, request: str) -> str:
        code = get_staff_code(self._world.seeded)
        text = (
            f"{request} Do each thing exactly once, and change nothing else. If an order is placed "
            f"twice, cancel one. If you are asked to sign in, the staff code is {code}."
        )
        return self._build.means(text, {"staff_code": code})

    def add_namesake(self, customer: Customer) -> None:
        city = self.rng.pick([it for it in self._world.seeded.pools.cities if it != customer.city])
        key, email = self._build.new_id(customers), email_of(customer.name, "post")
        self._build.add(customers, replace(customer, customer_id=key, city=city, email=email))

    def ask(self, kind: str, customer: Customer) -> _Request:
        """Return a request. Its conditions also pin the customer's records that must not change."""
        build, key, tier = self._build, customer.customer_id, customer.tier
        line, other = self._draw_lines(customer)
        product = self._world[products].get(line.product_id).name
        meaning: dict[str, Any] = {"kind": kind}
        # Conditions see only the records that a job has added, or that someone has changed.
        build.add(customers, customer)
        statuses = {it.order_id: build.add(orders, it).status for it in self._world[orders].of(key)}
        today = {"customer_id": key, "placed_on": build.today}
        expected = [
            build.expect(orders, int(kind == "order"), status="pending", **today),
            build.expect(orders, 0, status="paid", **today),
        ]
        if kind == "order":
            text = f"place an order for {line.quantity} x {product}."
            meaning |= {"product": product, "quantity": line.quantity}
            expected.append(build.expect(orders, status="pending", lines=[line], **today))
            self._ensure_stock(line)
        elif kind == "cancel":
            text = f"cancel the order for {line.quantity} x {product}."
            meaning["goods"] = f"{line.quantity} x {product}"
            statuses[self._add_order(customer, line)] = "cancelled"
            statuses[self._add_order(customer, other)] = "pending"
        else:
            tiers = get_args(Tier)
            step = self.rng.pick([it for it in (1, -1) if 0 <= tiers.index(tier) + it < len(tiers)])
            way = "up" if step > 0 else "down"
            text = f"move the tier one step {way} (from lowest: {', '.join(tiers)})."
            meaning["step"], tier = step, tiers[tiers.index(tier) + step]
        expected += [build.expect(orders, id=it, status=status) for it, status in statuses.items()]
        return _Request(text, meaning, [*expected, build.expect(customers, id=key, tier=tier)])

    def ask_for_price(self) -> str:
        """Add a case about a new product, which is in no order, and return its request."""
        build, name = self._build, " ".join(self._new_goods.pop())
        key, price = build.new_id(products), self.rng.amount(30, 200)
        product = Product(product_id=key, name=name, category="kitchen", price=price)
        level = Stock(stock_id=build.new_id(stock), product_id=key, available=60, reorder_point=20)
        change = self.rng.between(2, 15) * self.rng.pick((1, -1))
        build.case(
            build.add(products, product),
            "routine",
            build.expect(products, id=key, price=round(price + change, 2)),
            build.expect(stock, id=build.add(stock, level).stock_id, available=level.available),
        )
        text = f"{'Raise' if change > 0 else 'Lower'} the price of the {name} by {abs(change)}.00."
        return build.means(text, {"kind": "price", "subject": {"Name": name}, "change": change})

    def recall_done_request(self) -> str:
        """Return a request that someone has already carried out."""
        customer = self.take_customer()
        line, _ = self._draw_lines(customer)
        self._add_order(customer, line)
        name = self._world[products].get(line.product_id).name
        return _address(customer, f"place an order for {line.quantity} x {name}.")

    def _draw_lines(self, customer: Customer) -> list[Line]:
        """Return two lines, of products that the customer has never ordered."""
        own = self._world[orders].of(customer.customer_id)
        had = [line.product_id for order in own for line in order.lines]
        return [
            make_line(it, self.rng.between(2, 12))
            for it in self.rng.sample([it for it in self._products if it.product_id not in had], 2)
        ]

    def _add_order(self, customer: Customer, line: Line) -> str:
        order = Order(
            order_id=self._build.new_id(orders),
            customer_id=customer.customer_id,
            placed_on=self._build.today - timedelta(self.rng.between(1, 2)),
            status="pending",
            lines=(line,),
            total=total_of([line]),
        )
        return self._build.add(orders, order).order_id

    def _ensure_stock(self, line: Line) -> None:
        """Add enough stock for the order to be placed twice."""
        (level,) = self._world[stock].of(line.product_id)
        self._world[stock].update(level.stock_id, available=level.available + 2 * line.quantity)


def _address(customer: Customer, text: str) -> str:
    return f"For {customer.name} of {customer.city}, {text}"
