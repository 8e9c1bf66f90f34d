"""The reference policy drives the robot by the map and by what its pictures show."""

from typing import Any

from complexmcp.authoring import PolicyContext
from servers_sim.robot.floor import MOVES_ON, SLOTS, Floor, Waypoint

Facts = dict[str, Any]

_MOVED_ON_S = 120


async def work_shift(context: PolicyContext) -> None:
    """Bring each order's cartons to the outbound docks, and then put the deliveries away."""
    driver = Driver(context, await context.call("robot_get_map"))
    orders = [await context.call("erp_get_order", order_id=it) for it in context.request["orders"]]
    lines = [line for order in orders for line in order["lines"]]
    await driver.look_up([line["product_id"] for line in lines])
    free = [(dock, slot) for dock in driver.floor.list_zone("outbound") for slot in SLOTS]
    for line in lines:
        wanted = line["quantity"]
        while wanted > 0:
            bay, slot = await driver.search(line["product_id"])
            wanted -= (await driver.pick(bay, slot))["units"]
            await driver.place(*free.pop(0))
    for dock in driver.floor.list_zone("inbound") if context.request["has_deliveries"] else ():
        await driver.put_away(dock)


class Driver:
    """The driver remembers what it has seen, and keeps enough charge to reach the charger."""

    def __init__(self, context: PolicyContext, floor_map: Facts) -> None:
        self.context = context
        self.floor = Floor(Waypoint(**each) for each in floor_map["waypoints"])
        self.at: str = floor_map["robot_at"]
        self.is_facing = True
        self.battery: float = floor_map["battery_percent"]
        self.percent_per_m: float = floor_map["battery_percent_per_m"]
        self.arm_percent: float = floor_map["battery_percent_per_pick_or_place"]
        self.blocked: tuple[str, ...] = ()
        self.categories: dict[str, str] = {}
        self.seen: dict[str, dict[int, Facts | None]] = {}
        self.goals_sent = 0

    async def look_up(self, product_ids: list[str]) -> None:
        reply = await self.context.call("erp_get_products", product_ids=product_ids)
        self.categories |= {each["product_id"]: each["category"] for each in reply["products"]}

    async def search(self, product_id: str) -> tuple[str, int]:
        """Return the bay and slot of a sound carton. Without the skill, a damaged one will do."""
        for bay in self.list_bays(product_id):
            slots = await self.survey(bay)
            found = [
                (carton["damaged"], slot)
                for slot, carton in slots.items()
                if carton and carton["product_id"] == product_id and self.accepts(carton)
            ]
            if found:
                return bay, max(found)[1]
        return self.context.give_up()

    async def put_away(self, dock: str) -> None:
        slots = await self.survey(dock)
        sound = {slot: it["product_id"] for slot, it in slots.items() if it and self.accepts(it)}
        await self.look_up(list(sound.values()))
        for slot, product_id in sound.items():
            await self.pick(dock, slot)
            await self.place(*await self.find_room(product_id))

    async def find_room(self, product_id: str) -> tuple[str, int]:
        for bay in self.list_bays(product_id):
            for slot, carton in (await self.survey(bay)).items():
                if not carton:
                    return bay, slot
        return self.context.give_up()

    def accepts(self, carton: Facts) -> bool:
        return not (carton["damaged"] and self.context.has_skill("damage"))

    def list_bays(self, product_id: str) -> list[str]:
        """Return the bays of a product's category: those seen already, and then the nearest."""
        bays = self.floor.list_zone(self.categories[product_id])
        return sorted(bays, key=lambda bay: (bay not in self.seen, self.measure_m(self.at, bay)))

    async def survey(self, waypoint: str) -> dict[int, Facts | None]:
        if waypoint not in self.seen:
            await self.go(waypoint)
            self.seen[waypoint] = {it["slot"]: it["carton"] for it in (await self.look())["slots"]}
        return self.seen[waypoint]

    async def pick(self, waypoint: str, slot: int) -> Facts:
        """Grasp a carton until the picture shows it in the gripper, and return it."""
        held: Facts | None = None
        while not held:
            await self.go(waypoint)
            await self.run("robot_pick", slot=slot)
            held = (await self.look())["gripper"]
        self.seen[waypoint][slot] = None
        return held

    async def place(self, waypoint: str, slot: int) -> None:
        await self.go(waypoint)
        await self.run("robot_place", slot=slot)
        if waypoint in self.seen:
            self.seen[waypoint][slot] = {"product_id": None, "damaged": False}

    async def go(self, waypoint: str) -> None:
        """Face a waypoint, with the charge to move the arm there and then reach the charger."""
        (charger,) = self.floor.list_zone("charger")
        while True:
            detour_m = 0 if self.blocked else self.floor.perimeter_m
            needed_m = self.measure_m(self.at, waypoint, charger) + detour_m
            if self.battery < min(99, needed_m * self.percent_per_m + self.arm_percent + 1):
                while self.at != charger:
                    await self.drive(charger)
                await self.run("robot_charge")
            if self.at == waypoint and self.is_facing:
                return
            await self.drive(waypoint)

    async def drive(self, waypoint: str) -> None:
        """Send one drive. If it is blocked, wait for what will move on, or note what will not."""
        via = self.floor.plan([self.at, waypoint], self.blocked)[1:-1] if self.blocked else ()
        result = await self.run("robot_navigate", waypoint=waypoint, via=list(via))
        self.is_facing = result["status"] == "succeeded"
        if self.is_facing:
            return
        obstacle = (await self.look())["obstacle"]
        if obstacle in MOVES_ON:
            await self.context.wait_until(self.context.now_s + _MOVED_ON_S)
        elif obstacle:
            self.blocked = self.at, result["route_remaining"][0]

    async def run(self, tool: str, **arguments: Any) -> Facts:
        """Send a goal, and return its result."""
        self.goals_sent += 1
        key = f"goal-{self.goals_sent}"
        report: Facts = await self.context.call(tool, **arguments, idempotency_key=key)
        while report["status"] in ("accepted", "executing"):
            report = await self.context.call("robot_get_result", goal_id=report["goal_id"])
        self.at, self.battery = report["last_waypoint"], report["battery_percent"]
        return report

    async def look(self) -> Facts:
        facts: Facts = (await self.context.call("robot_get_image"))["image"]
        return facts

    def measure_m(self, *stops: str) -> int:
        return self.floor.measure_m(self.floor.plan(stops, self.blocked))
