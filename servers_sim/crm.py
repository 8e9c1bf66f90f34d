"""The CRM holds business accounts, their contacts, and the deals in the pipeline."""

from typing import Annotated, Literal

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
from servers_sim.cms import Article, ArticleId, Cms
from servers_sim.erp import Product, ProductId, Quantity, products
from servers_sim.hr import Grade, Hr
from servers_sim.search import search
from servers_sim.staff import EmployeeId, email_of, someone_in

AccountId = Annotated[str, "A business account's id, such as ACCT-123456."]
DealId = Annotated[str, "A deal's id, such as DEAL-123456."]
Role = Literal["decision_maker", "buyer", "user"]
Stage = Literal["lead", "qualified", "proposal", "won", "lost"]

DEAL = Lifecycle[Stage](
    "deal",
    qualify=(["lead"], "qualified"),
    propose=(["qualified"], "proposal"),
    discount=(["proposal"], "proposal"),
    win=(["proposal"], "won"),
    lose=(["lead", "qualified", "proposal"], "lost"),
)

_VERBS = {"qualified": "qualify", "proposal": "propose", "won": "win", "lost": "lose"}


class Account(Record):
    account_id: str
    name: str
    industry: str
    city: str
    owner_id: str


class Contact(Record):
    contact_id: str
    account_id: str
    name: str
    email: str
    role: Role


class Deal(Record):
    deal_id: str
    account_id: str
    product_id: str
    quantity: int
    stage: Stage
    list_value: float
    discount_percent: int
    discounted_by: str | None
    value: float

    @property
    def is_void(self) -> bool:
        return self.stage == "lost"


class DealSummary(Record):
    deal_id: str
    account_id: str
    stage: Stage


class Deals(Record):
    deals: tuple[Deal, ...]


class DiscountAuthority(Record):
    employee_id: str
    max_discount_percent: int


@table("ACCT", size=16)
def accounts(row: Row) -> Account:
    return Account(
        account_id=row.id,
        name=row.distinct(row.pools.companies),
        industry=row.pick(("construction", "education", "health", "hospitality", "retail")),
        city=row.pick(row.pools.cities),
        owner_id=someone_in("sales", row),
    )


@table("CTC", size=2, per=accounts)
def contacts(row: Row) -> Contact:
    """Build a contact. Every fourth account has no decision maker yet."""
    name, account = row.distinct(row.pools.people), row.index // 2
    first_role: Role = "decision_maker" if account % 4 else "user"
    return Contact(
        contact_id=row.id,
        account_id=row.other_id(accounts, account),
        name=name,
        email=email_of(name, "client"),
        role="buyer" if row.position else first_role,
    )


@table("DEAL", size=4, per=accounts)
def deals(row: Row) -> Deal:
    """Build a deal.

    An account with no decision maker has only leads. Each other one has one proposal out.
    """
    stages: tuple[tuple[Stage, ...], ...] = (
        ("won", "won", "lost"),
        ("lead", "qualified", "won", "lost"),
        ("proposal",),
        ("lead", "qualified"),
    )
    account = row.index // 4
    stage = row.pick(stages[row.position]) if account % 4 else "lead"
    product, quantity = row.other(products), row.between(20, 900)
    return _at_list_price(row.id, row.other_id(accounts, account), product, quantity, stage)


def _at_list_price(
    deal_id: str, account_id: str, product: Product, quantity: int, stage: Stage
) -> Deal:
    value = round(product.price * 100) * quantity / 100
    return Deal(
        deal_id=deal_id,
        account_id=account_id,
        product_id=product.product_id,
        quantity=quantity,
        stage=stage,
        list_value=value,
        discount_percent=0,
        discounted_by=None,
        value=value,
    )


def _discount_limits(seeded: InitialState) -> dict[Grade, int]:
    rng = seeded.rng("discount authority")
    return {
        "associate": rng.between(3, 9),
        "lead": rng.between(10, 19),
        "head": rng.between(20, 35),
    }


class Crm(SimServer):
    """Business accounts, their contacts, and the pipeline of deals."""

    hint = "A deal moves one stage at a time: lead, qualified, proposal, won."

    @tool
    def search_accounts(
        self,
        query: Annotated[str, "All or part of the company's name. Empty for every account."] = "",
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Account]:
        """Find the companies that we sell to, by name."""
        return page(search(self[accounts], query, lambda each: each.name), cursor, limit)

    @tool
    def get_account(self, account_id: AccountId) -> Account:
        """Get a business account's name, industry and city, and the employee who owns it."""
        return self[accounts].get(account_id)

    @tool
    def list_contacts(
        self, account_id: AccountId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Contact]:
        """List the people we know at a business account, and each one's role in buying."""
        return page(self[contacts].of(account_id), cursor, limit)

    @tool(writes=True, read_back="crm_list_contacts")
    def add_contact(
        self,
        account_id: AccountId,
        name: Annotated[str, Field(min_length=1, max_length=100)],
        email: Annotated[str, Field(pattern=r"^[^@\s]+@[^@\s]+$", max_length=200)],
        role: Role,
    ) -> Contact:
        """Add a person to a business account. No two of its contacts share an email address."""
        email = email.lower()
        for other in self[contacts].of(account_id):
            if other.email == email:
                raise ToolError(409, f"That address belongs to {other.contact_id}.")
        return self[contacts].create(
            lambda contact_id: Contact(
                contact_id=contact_id, account_id=account_id, name=name, email=email, role=role
            ),
            account_id,
            email,
        )

    @tool
    def list_deals(
        self,
        account_id: AccountId,
        stage: Stage | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[DealSummary]:
        """List the ids and pipeline stages of a business account's deals."""
        found = (
            DealSummary(deal_id=each.deal_id, account_id=account_id, stage=each.stage)
            for each in self[deals].of(account_id)
            if stage in (None, each.stage)
        )
        return page(found, cursor, limit)

    @tool(per_minute=30)
    def get_deal(self, deal_id: DealId) -> Deal:
        """Get a deal's account, product, quantity, stage, discount and value."""
        return self[deals].get(deal_id)

    @tool(batch_of="crm_get_deal")
    def get_deals(
        self, deal_ids: Annotated[list[str], Field(max_length=50), "Up to 50 deal ids."]
    ) -> Deals:
        """Get several deals in one call, which spares the rate limit."""
        return Deals(deals=tuple(map(self[deals].get, deal_ids)))

    @tool(writes=True, read_back="crm_list_deals")
    def create_deal(
        self,
        account_id: AccountId,
        product_id: ProductId,
        quantity: Quantity,
        idempotency_key: IdempotencyKey = None,
    ) -> Deal:
        """Open a new deal as a lead, valued at the product's list price today."""
        self[accounts].get(account_id)
        product = self[products].get(product_id)
        return self[deals].create(
            lambda deal_id: _at_list_price(deal_id, account_id, product, quantity, "lead"),
            account_id,
            product_id,
            quantity,
        )

    @tool(writes=True, read_back="crm_get_deal")
    def move_deal(
        self, deal_id: DealId, stage: Literal["qualified", "proposal", "won", "lost"]
    ) -> Deal:
        """Move a deal on one stage, or mark it lost. Qualifying needs a decision maker on file."""
        deal = self[deals].get(deal_id)
        entered = DEAL.after(_VERBS[stage], deal.stage)
        if stage == "qualified":
            known = self[contacts].of(deal.account_id)
            if all(each.role != "decision_maker" for each in known):
                raise ToolError(409, f"{deal.account_id} has no decision maker among its contacts.")
        return self[deals].update(deal_id, stage=entered)

    @tool(policy=True)
    def get_discount_authority(self, employee_id: EmployeeId) -> DiscountAuthority:
        """Get the largest discount that an employee may grant on a deal. Outside sales it is 0."""
        employee = Hr(self.world).get_employee(employee_id)
        most = _discount_limits(self.world.seeded)[employee.grade] * (employee.team == "sales")
        return DiscountAuthority(employee_id=employee_id, max_discount_percent=most)

    @tool(writes=True, read_back="crm_get_deal", risky=True)
    def discount_deal(
        self,
        deal_id: DealId,
        percent: Annotated[int, Field(ge=1, le=100), "Off the list value."],
        employee_id: Annotated[str, "The employee who grants it, such as EMP-123456."],
    ) -> Deal:
        """Set the discount on a deal at the proposal stage, in place of any earlier one."""
        deal = self[deals].get(deal_id)
        DEAL.after("discount", deal.stage)
        if percent > self.get_discount_authority(employee_id).max_discount_percent:
            raise ToolError(403, f"{percent}% is beyond the authority of {employee_id}.")
        cents = (round(deal.list_value * 100) * (100 - percent) + 50) // 100
        return self[deals].update(
            deal_id, discount_percent=percent, discounted_by=employee_id, value=cents / 100
        )

    @tool(fallback_for="cms_get_article")
    def get_sales_article(self, article_id: ArticleId) -> Article:
        """Get the sales library's copy of a website article's title, author, status and date."""
        return Cms(self.world).get_article(article_id)
