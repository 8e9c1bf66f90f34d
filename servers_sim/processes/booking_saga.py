"""Each case of the booking saga is a customer who wants a workshop, with a room and equipment."""

from collections.abc import Iterator
from datetime import timedelta

from complexmcp.authoring import Rng, World
from servers_sim.calendar import meetings, rooms
from servers_sim.erp import customers, products, stock
from servers_sim.staff import employees


def draw_cases(world: World, rng: Rng) -> Iterator[dict[str, object]]:
    """Yield a request for each room. A few are for a taken slot, or for too much equipment."""
    buyers = rng.sample([*world[customers]], rooms.size)
    staff = rng.sample([*world[employees]], 2 * rooms.size)
    by_price = sorted(world[products], key=lambda product: product.price)
    materials, equipment = by_price[: rooms.size], rng.sample(by_price[rooms.size :], rooms.size)
    for room in rng.sample([*world[rooms]], rooms.size):
        last = world[meetings].of(room.room_id)[-1]
        level = world[stock].of(equipment.pop().product_id)[0]
        yield {
            "customer_id": buyers.pop().customer_id,
            "room_id": room.room_id,
            "day": last.day + timedelta(weeks=0 if rng.chance(0.1) else 1),
            "starts_at": last.starts_at,
            "host_id": staff.pop().employee_id,
            "trainer_id": staff.pop().employee_id,
            "materials_id": materials.pop(0).product_id,
            "equipment_id": level.product_id,
            "units": rng.between(1, 4) + (level.available if rng.chance(0.2) else 0),
        }
