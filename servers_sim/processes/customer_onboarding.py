"""Each case of customer onboarding is a company that has applied to buy from us."""

from collections.abc import Iterator

from complexmcp.authoring import Rng, World
from servers_sim.crm import accounts
from servers_sim.erp import products
from servers_sim.staff import email_of

_SIGNATORIES = ("Amara Okafor", "Bruno Keller", "Chen Wei", "Dalia Haddad", "Erik Lund")
_CREDIT_LIMITS = {"construction": 15_000, "hospitality": 15_000, "retail": 25_000}
_USUAL_CREDIT_LIMIT = 40_000


def draw_cases(world: World, rng: Rng) -> Iterator[dict[str, object]]:
    """Yield applications, each from another account."""
    for account in rng.sample([*world[accounts]], accounts.size):
        signatory = rng.pick(_SIGNATORIES)
        yield {
            "account_id": account.account_id,
            "product_id": rng.pick([*world[products]]).product_id,
            "quantity": 10 * rng.between(2, 10),
            "signatory": signatory,
            "signatory_email": email_of(signatory, account.account_id.lower()),
            "channel_name": account.account_id.lower(),
        }


def assess_credit(industry: str) -> dict[str, int]:
    """Return the most credit that a company in this industry is given."""
    return {"limit": _CREDIT_LIMITS.get(industry, _USUAL_CREDIT_LIMIT)}
