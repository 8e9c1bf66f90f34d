"""In the robot's job, orders are picked to the docks and deliveries are put away."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from complexmcp.authoring import JobBuilder, job
from servers_sim.erp import (
    Category,
    Order,
    Product,
    customers,
    make_line,
    orders,
    products,
    stock,
    total_of,
)
from servers_sim.robot.floor import (
    SLOTS,
    Carton,
    Floor,
    Kind,
    Waypoint,
    cartons,
    lay_out,
    waypoints,
)
from servers_sim.robot.goals import ROBOT_ID, Robot, goals, robots
from servers_sim.robot.policy import work_shift
from servers_sim.warehouse import picks

_MAX_PRODUCTS = 20
"""Above this level, there are more cartons of each product."""
_LINES_PER_ORDER = 2
_NEEDED_PER_BAY = 4
"""With no more slots than this spoken for on average, some bay always has two free."""
_LAPS_PER_CHARGE = 4
_TOOLS = (
    "erp_get_order", "erp_get_product", "erp_get_products", "erp_get_stock",
    "warehouse_list_picks", "robot_get_map", "robot_get_status", "robot_get_image",
    "robot_navigate", "robot_pick", "robot_place", "robot_charge", "robot_get_feedback",
    "robot_get_result", "robot_cancel_goal",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Item:
    """An item is a product to move: so many sound cartons, beside a damaged one or not."""

    product: Product
    is_delivery: bool
    sound: int
    damaged: int


@job(policy=work_shift, tools=_TOOLS, slack=4)
def robot_shift(build: JobBuilder) -> str:
    """Drive a robot by its camera, to pick orders to a dock and to put deliveries away."""
    shift = _Shift(build)
    shift.fill_racks()
    shift.fill_inbound_docks()
    shift.add_robot()
    for item in shift.items:
        shift.add_case(item)
    build.allow(robots, goals, picks)
    build.time_s = 1800 + build.level * (1800 + 60 * build.call_s)
    order_ids, has_deliveries = shift.add_orders(), any(it.is_delivery for it in shift.items)
    request = (
        f"Please use the warehouse robot to pick {' and '.join(order_ids)} from the ERP: bring "
        "exactly the ordered goods from the bays to any slots of an outbound dock, which starts "
        "empty. Each product is kept in a bay of its category. "
    )
    if has_deliveries:
        request += (
            "Also put away the cartons that were delivered to the inbound docks, each into a "
            "free slot of a bay of its category. "
        )
    request += (
        "Crushed or torn cartons must stay where they are, as must all other goods. The robot "
        "books the stock itself. Do not let its battery run out."
    )
    return build.means(request, {"orders": order_ids, "has_deliveries": has_deliveries})


class _Shift:
    """A shift draws the work, and a floor with room for it."""

    def __init__(self, build: JobBuilder) -> None:
        self.build, self.rng = build, build.rng
        self.products = self.rng.sample(list(build.world[products]), products.size)
        self.units = {each.product_id: self.rng.between(2, 8) for each in self.products}
        self.items = self._draw_items()
        self.floor = Floor(build.add(waypoints, each) for each in self._lay_out())

    def _draw_items(self) -> list[Item]:
        count = min(self.build.level, _MAX_PRODUCTS)
        each, extra = divmod(self.build.level, count)
        return [
            Item(product, at % 3 == 2, each + (at < extra), int(self.rng.chance(0.6)))
            for at, product in enumerate(self.products[:count])
        ]

    def _lay_out(self) -> list[Waypoint]:
        slots: Counter[str] = Counter()
        docked: Counter[Kind] = Counter()
        for item in self.items:
            slots[item.product.category] += item.sound + item.damaged
            if item.is_delivery:
                docked["inbound"] += item.sound + item.damaged
            else:
                docked["outbound"] += item.sound
        bays = [
            category
            for category in get_args(Category)
            for _ in range(max(1, math.ceil(slots[category] / _NEEDED_PER_BAY)))
        ]
        docks: list[tuple[str, Kind]] = [("charger", "charger")]
        for kind in ("inbound", "outbound"):
            count = max(1, math.ceil(docked[kind] / len(SLOTS)))
            docks += [(f"{kind}-{number + 1}", kind) for number in range(count)]
        return lay_out(self.rng, bays, docks)

    def fill_racks(self) -> None:
        """Shelve what is ordered, keep room for what is delivered, and add other goods."""
        free = {name: self.rng.sample(SLOTS, len(SLOTS)) for name in self.floor.points}
        for item in self.items:
            bays = self.floor.list_zone(item.product.category)
            for group in [[False] + [True] * item.damaged] + [[False]] * (item.sound - 1):
                bay = self.rng.pick([each for each in bays if len(free[each]) >= len(group)])
                for is_damaged in group:
                    slot = free[bay].pop()
                    if not item.is_delivery:
                        self._add_carton(item.product, bay, slot, is_damaged=is_damaged)
        for name, point in self.floor.points.items():
            others = [it for it in self.products[len(self.items) :] if it.category == point.zone]
            for slot in free[name]:
                if others and self.rng.chance(0.8):
                    is_damaged = self.rng.chance(0.15)
                    self._add_carton(self.rng.pick(others), name, slot, is_damaged=is_damaged)

    def fill_inbound_docks(self) -> None:
        free = [(dock, slot) for dock in self.floor.list_zone("inbound") for slot in SLOTS]
        free = self.rng.sample(free, len(free))
        for item in self.items:
            if item.is_delivery:
                for is_damaged in [False] * item.sound + [True] * item.damaged:
                    self._add_carton(item.product, *free.pop(), is_damaged=is_damaged)

    def _add_carton(self, product: Product, at: str, slot: int, *, is_damaged: bool) -> None:
        """Add a carton. The stock of its product grows by it if it is in a bay."""
        point, units = self.floor.points[at], self.units[product.product_id]
        carton = Carton(
            carton_id=self.build.new_id(cartons),
            product_id=product.product_id,
            units=units,
            is_damaged=is_damaged,
            is_in_stock=point.kind == "bay",
            zone=point.zone,
            at=at,
            slot=slot,
        )
        self.build.add(cartons, carton)
        if carton.is_in_stock:
            (level,) = self.build.world[stock].of(product.product_id)
            self.build.world[stock].update(level.stock_id, available=level.available + units)

    def add_robot(self) -> None:
        low, high = (80, 95) if self.build.level < 3 else (40, 55)
        robot = Robot(
            robot_id=ROBOT_ID,
            percent_per_m=round(100 / (_LAPS_PER_CHARGE * self.floor.perimeter_m), 3),
            at=self.rng.pick([it for it in self.floor.points if it.endswith("-front")]),
            battery_percent=float(self.rng.between(low, high)),
        )
        self.build.add(robots, robot)

    def add_orders(self) -> list[str]:
        lines = [
            make_line(each.product, each.sound * self.units[each.product.product_id])
            for each in self.items
            if not each.is_delivery
        ]
        order_ids = []
        for start in range(0, len(lines), _LINES_PER_ORDER):
            own = tuple(lines[start : start + _LINES_PER_ORDER])
            order = Order(
                order_id=self.build.new_id(orders),
                customer_id=self.rng.pick(list(self.build.world[customers])).customer_id,
                placed_on=self.build.today,
                status="paid",
                lines=own,
                total=total_of(own),
            )
            order_ids.append(self.build.add(orders, order).order_id)
        return order_ids

    def add_case(self, item: Item) -> None:
        build, key, category = self.build, item.product.product_id, item.product.category
        source, target = ("inbound", category) if item.is_delivery else (category, "outbound")
        (level,) = build.world[stock].of(key)
        change = item.sound * self.units[key] * (1 if item.is_delivery else -1)
        build.case(
            item.product,
            "damage" if item.damaged else "routine",
            build.expect(cartons, item.sound, product_id=key, is_damaged=False, zone=target),
            build.expect(cartons, item.damaged, product_id=key, is_damaged=True, zone=source),
            build.expect(stock, id=level.stock_id, available=level.available + change),
        )
