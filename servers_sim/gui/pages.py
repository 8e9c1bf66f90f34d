"""Each page of the application lays out some of the world's records."""

from collections.abc import Iterable, Mapping
from typing import get_args

from complexmcp.authoring import World
from servers_sim.erp import Customer, Order, Product, Tier, customers, orders, products, stock
from servers_sim.gui.layout import Layout
from servers_sim.gui.state import Screen, get_account_manager, inbox
from servers_sim.gui.widgets import count_lines

POP_UPS = (
    ("What's new", "Lists now load faster, and search looks in every column.", "Got it"),
    ("How are we doing?", "Tell us what you think of Back Office in a short survey.", "Not now"),
    ("Storage is nearly full", "Your team has used 91% of its space for exports.", "Dismiss"),
)
_TABS = {
    "inbox": ("inbox",),
    "customers": ("customers", "customer", "new_order", "change_tier"),
    "products": ("products", "product", "change_price"),
    "orders": ("orders", "order"),
}


def lay_out(world: World, screen: Screen) -> Layout:
    """Return the layout of all that the screen shows now."""
    layout = Layout(world.seeded, screen)
    pages = _Pages(world, layout, screen.subject)
    if screen.is_signed_out:
        pages.sign_in()
    else:
        layout.tabs([*_TABS], next((tab for tab in _TABS if screen.page in _TABS[tab]), ""))
        if world.time.now_s < screen.loaded_at_s:
            layout.heading("Loading…")
            layout.text("The server is taking longer than usual. Please wait.")
        else:
            getattr(pages, screen.page)()
            layout.notices()
    if screen.dialog:
        pages.confirm(screen.dialog)
    if screen.pop_up is not None:
        title, text, button = POP_UPS[screen.pop_up]
        layout.dialog(title, text, {button: ("close",)})
    return layout


class _Pages:
    """Each public method lays out the page of its name."""

    def __init__(self, world: World, layout: Layout, subject: str) -> None:
        self._world, self._layout, self._subject = world, layout, subject

    def home(self) -> None:
        self._layout.heading("Welcome")
        self._layout.text("Choose a section. In a list, click on a row to open its record.")

    def sign_in(self) -> None:
        self._layout.heading("Sign in")
        self._layout.text("Your session has expired, and anything that was not saved is lost.")
        self._layout.field("Staff code")
        self._layout.buttons({"Sign in": ("sign_in",)}, primary="Sign in")
        self._layout.error()

    def inbox(self) -> None:
        self._layout.heading("Inbox")
        rows = [
            ((), {"From": each.sender, "Request": each.text, "Status": each.status})
            for each in self._world[inbox]
        ]
        lines = max((count_lines(row["Request"], 540) for _, row in rows), default=1)
        self._layout.table({"From": 130, "Request": 540, "Status": 80}, rows, max(2, lines))

    def customers(self) -> None:
        found = sorted(self._world[customers], key=lambda each: (each.name, each.city))
        columns = {"Id": 120, "Name": 270, "City": 250, "Tier": 100}
        self._list("customer", columns, map(_describe_customer, found))

    def products(self) -> None:
        found = sorted(self._world[products], key=lambda each: each.name)
        columns = {"Id": 120, "Name": 240, "Category": 120, "Price": 100}
        self._list("product", columns, map(_describe_product, found))

    def orders(self) -> None:
        columns = {"Id": 120, "Customer": 260, "Placed": 110, "Status": 100, "Total": 110}
        self._list("order", columns, self._describe_orders(self._world[orders]))

    def customer(self) -> None:
        layout, key = self._layout, self._subject
        manager = get_account_manager(self._world, key).name
        layout.heading("Customer")
        layout.details(
            _describe_customer(self._world[customers].get(key)) | {"Account manager": manager}
        )
        layout.buttons(
            {"New order": ("open", "new_order", key), "Change tier": ("open", "change_tier", key)}
        )
        rows = self._describe_orders(self._world[orders].of(key))
        columns = {"Id": 116, "Placed": 104, "Status": 94, "Goods": 340, "Total": 104}
        layout.table(columns, [(("open", "order", row["Id"]), row) for row in rows], lines=2)

    def product(self) -> None:
        layout, key = self._layout, self._subject
        in_stock = {"In stock": str(self._world[stock].of(key)[0].available)}
        layout.heading("Product")
        layout.details(_describe_product(self._world[products].get(key)) | in_stock)
        layout.buttons({"Change price": ("open", "change_price", key)})

    def order(self) -> None:
        layout, order = self._layout, self._world[orders].get(self._subject)
        (details,) = self._describe_orders([order])
        del details["Goods"]
        layout.heading("Order")
        layout.details(details)
        layout.buttons(
            {
                "Mark as paid": ("ask", "mark_paid"),
                "Cancel order": ("ask", "cancel_order"),
                "Open customer": ("open", "customer", order.customer_id),
            }
        )
        layout.error()
        lines = [
            {
                "Product": self._world[products].get(line.product_id).name,
                "Quantity": str(line.quantity),
                "Unit price": f"{line.unit_price:.2f}",
            }
            for line in order.lines
        ]
        columns = {"Product": 260, "Quantity": 120, "Unit price": 120}
        layout.table(columns, [((), line) for line in lines])

    def new_order(self) -> None:
        self._start_form("New order")
        names = sorted(each.name for each in self._world[products])
        for label in self._layout.shuffle(["Product", "Quantity"], "fields"):
            self._layout.field(label, options=names if label == "Product" else ())
        self._end_form("Place order", "place_order", "customer")

    def change_tier(self) -> None:
        tier = self._start_form("Change tier").tier
        self._layout.field("Tier", tier, role="select", options=get_args(Tier))
        self._end_form("Save", "set_tier", "customer")

    def change_price(self) -> None:
        product = self._world[products].get(self._subject)
        self._layout.heading("Change price")
        self._layout.text(f"For {product.name} ({product.product_id})")
        self._layout.field("Price", f"{product.price:.2f}")
        self._end_form("Save", "set_price", "product")

    def confirm(self, command: str) -> None:
        (order,) = self._describe_orders([self._world[orders].get(self._subject)])
        title = "Cancel this order?" if command == "cancel_order" else "Mark this order as paid?"
        text = f"{order['Id']}, of {order['Customer']}, for {order['Total']}. "
        commands = {"Yes": (command,), "No": ("close",)}
        self._layout.dialog(title, text + "This cannot be undone.", commands)

    def _list(self, page: str, columns: Mapping[str, int], rows: Iterable[dict[str, str]]) -> None:
        self._layout.heading(f"{page.title()}s")
        query = self._layout.field("Search").strip().casefold()
        found = (row for row in rows if any(query in row[name].casefold() for name in columns))
        self._layout.table(columns, [(("open", page, row["Id"]), row) for row in found])

    def _start_form(self, heading: str) -> Customer:
        customer = self._world[customers].get(self._subject)
        self._layout.heading(heading)
        self._layout.text(f"For {customer.name}, {customer.city} ({customer.customer_id})")
        return customer

    def _end_form(self, label: str, command: str, back: str) -> None:
        commands = {label: (command,), "Discard": ("open", back, self._subject)}
        self._layout.buttons(commands, primary=label)
        self._layout.error()

    def _describe_orders(self, found: Iterable[Order]) -> list[dict[str, str]]:
        names = {each.product_id: each.name for each in self._world[products]}
        return [
            {
                "Id": each.order_id,
                "Customer": self._world[customers].get(each.customer_id).name,
                "Placed": str(each.placed_on),
                "Status": each.status,
                "Goods": ", ".join(f"{it.quantity} x {names[it.product_id]}" for it in each.lines),
                "Total": f"{each.total:.2f}",
            }
            for each in sorted(found, key=lambda each: each.placed_on, reverse=True)
        ]


def _describe_customer(each: Customer) -> dict[str, str]:
    return {"Id": each.customer_id, "Name": each.name, "City": each.city, "Tier": each.tier}


def _describe_product(each: Product) -> dict[str, str]:
    price = f"{each.price:.2f}"
    return {"Id": each.product_id, "Name": each.name, "Category": each.category, "Price": price}
