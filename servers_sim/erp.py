"""The ERP holds customers, products, orders and stock."""

import itertools
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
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
    ungraded,
)
from servers_sim.search import search
from servers_sim.staff import email_of

CustomerId = Annotated[str, "A customer's id, such as CUS-123456."]
OrderId = Annotated[str, "An order's id, such as ORD-123456."]
ProductId = Annotated[str, "A product's id, such as PRD-123456."]
Quantity = Annotated[int, Field(ge=1, le=10_000), "A number of units."]
Tier = Literal["standard", "silver", "gold"]
Category = Literal["audio", "furniture", "kitchen", "lighting", "outdoor"]
OrderStatus = Literal["pending", "paid", "shipped", "delivered", "cancelled"]

ORDER = Lifecycle[OrderStatus](
    "order",
    pay=(["pending"], "paid"),
    ship=(["paid"], "shipped"),
    deliver=(["shipped"], "delivered"),
    cancel=(["pending", "paid"], "cancelled"),
)

_GOODS: dict[str, Category] = {
    "Speaker": "audio", "Headset": "audio", "Desk": "furniture", "Stool": "furniture",
    "Kettle": "kitchen", "Blender": "kitchen", "Lamp": "lighting", "Lantern": "lighting",
    "Tent": "outdoor", "Hammock": "outdoor",
}  # fmt: skip
_RANGES = ("Alder", "Basalt", "Cobalt", "Dune", "Ember", "Fjord", "Garnet", "Harbor", "Indigo")
_MODELS = tuple(itertools.product(_RANGES, _GOODS))


class Customer(Record):
    customer_id: str
    name: str
    email: str
    city: str
    tier: Tier


class Product(Record):
    product_id: str
    name: str
    category: Category
    price: float


class Stock(Record):
    stock_id: str
    product_id: str
    available: int
    reorder_point: int
    version: int = ungraded(default=1)


class Line(Record):
    product_id: str
    quantity: int
    unit_price: float


class Order(Record):
    order_id: str
    customer_id: str
    placed_on: date
    status: OrderStatus
    lines: tuple[Line, ...]
    total: float

    @property
    def is_void(self) -> bool:
        return self.status == "cancelled"


class OrderSummary(Record):
    order_id: str
    customer_id: str
    placed_on: date


class Wanted(Record):
    product_id: str
    quantity: Annotated[int, Field(ge=1, le=10_000)]


class Products(Record):
    products: tuple[Product, ...]


@table("CUS", size=40)
def customers(row: Row) -> Customer:
    name = row.distinct(row.pools.people)
    return Customer(
        customer_id=row.id,
        name=name,
        email=email_of(name, "mail"),
        city=row.pick(row.pools.cities),
        tier=row.pick(("standard", "standard", "silver", "gold")),
    )


@table("PRD", size=30)
def products(row: Row) -> Product:
    series, good = row.distinct(_MODELS)
    name = f"{series} {good}"
    return Product(product_id=row.id, name=name, category=_GOODS[good], price=row.amount(12, 480))


@table("STK", size=1, per=products, contested="available")
def stock(row: Row) -> Stock:
    return Stock(
        stock_id=row.id,
        product_id=row.other_id(products, row.index),
        available=row.between(4, 400),
        reorder_point=row.between(20, 120),
    )


@table("ORD", size=3, per=customers)
def orders(row: Row) -> Order:
    """Build an order.

    A customer's orders are on different days. The oldest has arrived, the newest not yet.
    """
    statuses: tuple[tuple[OrderStatus, ...], ...] = (
        ("delivered",),
        ("delivered", "shipped", "paid", "cancelled"),
        ("pending", "paid", "shipped", "shipped"),
    )
    chosen = [row.other(products, at) for at in row.sample(range(products.size), row.between(1, 3))]
    lines = _in_order([make_line(each, row.between(1, 6)) for each in chosen])
    newest_day = (30, 12, 3)[row.position]
    return Order(
        order_id=row.id,
        customer_id=row.other_id(customers, row.index // 3),
        placed_on=row.days_ago(newest_day, newest_day + 8),
        status=row.pick(statuses[row.position]),
        lines=lines,
        total=total_of(lines),
    )


def make_line(product: Product, quantity: int) -> Line:
    return Line(product_id=product.product_id, quantity=quantity, unit_price=product.price)


def _in_order(lines: list[Line]) -> tuple[Line, ...]:
    """Sort the lines, so that two orders of the same goods are the same state."""
    return tuple(sorted(lines, key=lambda line: line.product_id))


def total_of(lines: Iterable[Line]) -> float:
    """Add lines up in whole cents, so that the sum has no rounding error."""
    return sum(round(line.unit_price * 100) * line.quantity for line in lines) / 100


def move_stock(server: SimServer, product_id: str, units: int) -> Stock:
    """Change a stock level. It may go below zero, so the caller checks that there is enough."""
    level = server[stock].of(product_id)[0]
    return server[stock].update(
        level.stock_id, available=level.available + units, version=level.version + 1
    )


class Erp(SimServer):
    """Customers, products, orders and stock."""

    hint = "If a 404 names an id, that id is wrong: search for the record."

    @tool
    def search_customers(
        self,
        query: Annotated[str, "All or part of the customer's name or email address."],
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Customer]:
        """Find customers by name or email address."""
        found = search(self[customers], query, lambda each: each.name, lambda each: each.email)
        return page(found, cursor, limit)

    @tool
    def get_customer(self, customer_id: CustomerId) -> Customer:
        """Get a customer's name, email address, city and loyalty tier."""
        return self[customers].get(customer_id)

    @tool(writes=True, read_back="erp_get_customer")
    def set_customer_tier(self, customer_id: CustomerId, tier: Tier) -> Customer:
        """Move a customer to another loyalty tier."""
        return self[customers].update(customer_id, tier=tier)

    @tool
    def search_products(
        self,
        query: Annotated[str, "All or part of the product's name. Empty for every product."] = "",
        category: Category | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Product]:
        """Find products in the catalogue by name or category."""
        found = search(self[products], query, lambda each: each.name)
        return page((each for each in found if category in (None, each.category)), cursor, limit)

    @tool(per_minute=30)
    def get_product(self, product_id: ProductId) -> Product:
        """Get a product's name, category and list price."""
        return self[products].get(product_id)

    @tool(batch_of="erp_get_product")
    def get_products(
        self, product_ids: Annotated[list[str], Field(max_length=50), "Up to 50 product ids."]
    ) -> Products:
        """Get several products in one call, which spares the rate limit."""
        return Products(products=tuple(map(self[products].get, product_ids)))

    @tool(writes=True, read_back="erp_get_product")
    def set_price(
        self, product_id: ProductId, price: Annotated[float, Field(ge=0.01, le=100_000)]
    ) -> Product:
        """Change a product's list price. Orders already placed keep their prices."""
        return self[products].update(product_id, price=round(price, 2))

    @tool(per_minute=60)
    def get_stock(self, product_id: ProductId) -> Stock:
        """Get how many units of a product are available, and the level at which to reorder."""
        return self[stock].of(product_id)[0]

    @tool
    def list_low_stock(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Stock]:
        """List the products whose available stock is below their reorder point."""
        return page((s for s in self[stock] if s.available < s.reorder_point), cursor, limit)

    @tool(writes=True, read_back="erp_get_stock")
    def receive_stock(self, product_id: ProductId, quantity: Quantity) -> Stock:
        """Book units of a product that have arrived from a supplier into stock."""
        return self._move_stock(product_id, quantity)

    @tool
    def list_orders(
        self, customer_id: CustomerId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[OrderSummary]:
        """List the ids and dates of a customer's orders, newest first."""
        own = sorted(self[orders].of(customer_id), key=lambda each: each.placed_on, reverse=True)
        summaries = (
            OrderSummary(order_id=each.order_id, customer_id=customer_id, placed_on=each.placed_on)
            for each in own
        )
        return page(summaries, cursor, limit)

    @tool
    def get_order(self, order_id: OrderId) -> Order:
        """Get an order's status, lines and total."""
        return self[orders].get(order_id)

    @tool(writes=True, read_back="erp_list_orders", hint="A 409 can mean too little stock.")
    def place_order(
        self,
        customer_id: CustomerId,
        lines: Annotated[list[Wanted], Field(min_length=1, max_length=20)],
    ) -> Order:
        """Place a new order for a customer at list prices, and take its goods out of stock."""
        self[customers].get(customer_id)
        if len({line.product_id for line in lines}) < len(lines):
            raise ToolError(422, "A product may be on only one line of an order.")
        priced = _in_order([make_line(self[products].get(w.product_id), w.quantity) for w in lines])
        for line in priced:
            self._move_stock(line.product_id, -line.quantity)
        return self[orders].create(
            lambda order_id: Order(
                order_id=order_id,
                customer_id=customer_id,
                placed_on=self.today,
                status="pending",
                lines=priced,
                total=total_of(priced),
            ),
            customer_id,
            *(line.product_id for line in priced),
        )

    @tool(writes=True, read_back="erp_get_order")
    def mark_order_paid(self, order_id: OrderId) -> Order:
        """Record that a pending order has been paid, so that it can be shipped."""
        status = ORDER.after("pay", self[orders].get(order_id).status)
        return self[orders].update(order_id, status=status)

    @tool(writes=True, read_back="erp_get_order", hint="A 409 can mean that it is too late.")
    def cancel_order(self, order_id: OrderId) -> Order:
        """Cancel an order that has not shipped, and put its goods back into stock."""
        order = self[orders].get(order_id)
        status = ORDER.after("cancel", order.status)
        for line in order.lines:
            self._move_stock(line.product_id, line.quantity)
        return self[orders].update(order_id, status=status)

    def _move_stock(self, product_id: str, units: int) -> Stock:
        level = self.get_stock(product_id)
        if level.available + units < 0:
            raise ToolError(409, f"Only {level.available} units of {product_id} are available.")
        return move_stock(self, product_id, units)
