"""Each case of order to cash is a customer who wants some units of one product."""

from collections.abc import Iterator

from complexmcp.authoring import Rng, World
from servers_sim.erp import customers, stock


def draw_cases(world: World, rng: Rng) -> Iterator[dict[str, object]]:
    """Yield orders that share no customer or product. A few ask for more than is in stock."""
    levels = [*world[stock]]
    buyers = rng.sample([*world[customers]], len(levels))
    for customer, level in zip(buyers, rng.sample(levels, len(levels)), strict=True):
        quantity = rng.between(1, 12) + (level.available if rng.chance(0.15) else 0)
        yield {
            "customer_id": customer.customer_id,
            "product_id": level.product_id,
            "quantity": quantity,
        }
