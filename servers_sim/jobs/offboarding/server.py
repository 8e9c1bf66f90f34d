"""The identity server holds the directory, the accounts in each system, and past tickets."""

from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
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
from servers_sim.search import search

Status = Literal["active", "suspended", "deleted"]
PersonId = Annotated[str, "A person's id, such as PER-123456."]
AccountIds = Annotated[list[str], Field(min_length=1, max_length=20), "Up to 20 account ids."]


class Person(Record):
    person_id: str
    name: str
    email: str
    team: str
    country: str
    contract: str
    hired_on: date
    manager_id: str | None
    former_email: str | None = None
    earlier_teams: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    on_leave_until: date | None = None
    last_day: date | None = None
    listed_at: str | None = None


class People(Record):
    people: tuple[Person, ...]


class System(Record):
    system_id: str
    name: str
    issued_to: str | None
    synced_group: str | None
    connection: Literal["direct", "relay"]
    searches_left: int


class Systems(Record):
    systems: tuple[System, ...]


class SystemAccount(Record):
    account_id: str
    person_id: str
    system: str
    login: str
    status: Status = "active"
    owns: str | None = None
    handed_to: str | None = None


class SystemAccounts(Record):
    accounts: tuple[SystemAccount, ...]


class StatusChange(Record):
    account_id: str
    result: str


class StatusChanges(Record):
    results: tuple[StatusChange, ...]


class PastTicketSummary(Record):
    ticket_id: str
    title: str
    closed_on: date
    reopened: bool


class PastTicket(PastTicketSummary):
    notes: str


class AccountSearch(Record):
    """A search that has been counted against a system's quota."""

    search_id: str
    system: str
    login: str


class DroppedRequest(Record):
    """A relay will drop one request about this account. No tool lists these."""

    drop_id: str
    account_id: str


class LateClosure(Record):
    """A leaver still had access at their deadline. No tool lists these."""

    closure_id: str
    person_id: str


@table("PER", size=0)
def people(row: Row) -> Person | None:
    return None


@table("SYS", size=0)
def systems(row: Row) -> System | None:
    return None


@table("LGN", size=0)
def system_accounts(row: Row) -> SystemAccount | None:
    return None


@table("OFB", size=0)
def offboarding_tickets(row: Row) -> PastTicket | None:
    return None


@table("SRC", size=0)
def account_searches(row: Row) -> AccountSearch | None:
    return None


@table("DRP", size=0)
def dropped_requests(row: Row) -> DroppedRequest | None:
    return None


@table("LCL", size=0)
def late_closures(row: Row) -> LateClosure | None:
    return None


class Identity(SimServer):
    """The directory of people, their accounts in each system, and past offboarding tickets."""

    standalone = True

    @tool
    def identity_search_people(
        self,
        query: Annotated[str, "All or part of a name or email address. Empty for everyone."] = "",
        last_day: Annotated[date | None, "Only people who have this last day."] = None,
        listed_today: Annotated[bool, "Only people whose last day was entered today."] = False,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Person]:
        """Find people in the directory. `listed_at` is the time of a last day entered today."""
        named = search(self[people], query, lambda each: f"{each.name} {each.email}")
        leaving = (each for each in named if last_day in (None, each.last_day))
        found = (each for each in leaving if each.listed_at or not listed_today)
        return page(found, cursor, limit)

    @tool
    def identity_get_people(
        self, person_ids: Annotated[list[str], Field(max_length=40), "Up to 40 people's ids."]
    ) -> People:
        """Get several people's directory entries."""
        return People(people=tuple(map(self[people].get, person_ids)))

    @tool(writes=True)
    def identity_remove_from_group(
        self, person_id: PersonId, group: Annotated[str, "The group's name."]
    ) -> Person:
        """Take a person out of a directory group, if they are in it."""
        groups = self[people].get(person_id).groups
        return self[people].update(person_id, groups=tuple(it for it in groups if it != group))

    @tool
    def identity_list_systems(self) -> Systems:
        """List the systems: who is issued an account, which group is synced, and searches left."""
        return Systems(systems=tuple(self[systems]))

    @tool(writes=True)
    def identity_find_accounts(
        self,
        system: Annotated[str, "A system's name."],
        login: Annotated[str, Field(max_length=200), "One whole email address."],
    ) -> SystemAccounts:
        """Search one system for a login. It uses one of that system's searches, unless repeated."""
        asked, login = self._system(system), login.strip().casefold()
        if not any((it.system, it.login) == (system, login) for it in self[account_searches]):
            if not asked.searches_left:
                raise ToolError(422, f"Today's searches of {system} are used up.")
            self[systems].update(asked.system_id, searches_left=asked.searches_left - 1)
            self[account_searches].create(
                lambda key: AccountSearch(search_id=key, system=system, login=login), system, login
            )
        found = (it for it in self[system_accounts] if (it.system, it.login) == (system, login))
        return SystemAccounts(accounts=tuple(found))

    @tool
    def identity_get_accounts(self, account_ids: AccountIds) -> SystemAccounts:
        """Get accounts as they now stand in their systems. It uses no searches."""
        return SystemAccounts(accounts=tuple(map(self[system_accounts].get, account_ids)))

    @tool(writes=True)
    def identity_hand_over(
        self,
        account_id: Annotated[str, "An account's id, such as LGN-123456."],
        person_id: Annotated[str, "The new owner, who needs no account in that system yet."],
    ) -> SystemAccount:
        """Give what an account `owns` to a person. It can be redone until deletion."""
        account, heir = self[system_accounts].get(account_id), self[people].get(person_id)
        if account.status == "deleted":
            raise ToolError(422, f"{account_id} has been deleted.")
        if not account.owns:
            raise ToolError(422, f"{account_id} owns nothing.")
        handed_to = None if heir.person_id == account.person_id else person_id
        return self[system_accounts].update(account_id, handed_to=handed_to)

    @tool(writes=True, risky=True)
    def identity_set_status(
        self, account_ids: AccountIds, status: Annotated[Status, "The status that all are to have."]
    ) -> StatusChanges:
        """Suspend, reactivate or delete accounts. Deleting destroys what is not handed over."""
        accounts = [self[system_accounts].get(key) for key in dict.fromkeys(account_ids)]
        results = (
            StatusChange(account_id=it.account_id, result=self._set(it, status)) for it in accounts
        )
        return StatusChanges(results=tuple(results))

    @tool
    def identity_list_tickets(
        self, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[PastTicketSummary]:
        """List past offboarding tickets, without their notes."""
        found = (
            PastTicketSummary(
                ticket_id=it.ticket_id, title=it.title, closed_on=it.closed_on, reopened=it.reopened
            )
            for it in self[offboarding_tickets]
        )
        return page(found, cursor, limit)

    @tool
    def identity_get_ticket(
        self, ticket_id: Annotated[str, "A ticket's id, such as OFB-123456."]
    ) -> PastTicket:
        """Read a past offboarding ticket, with its notes."""
        return self[offboarding_tickets].get(ticket_id)

    def _system(self, name: str) -> System:
        if found := next((it for it in self[systems] if it.name == name), None):
            return found
        raise ToolError(404, f"No system is called '{name[:80]}'.")

    def _set(self, account: SystemAccount, status: Status) -> str:
        if account.status == "deleted":
            return "already deleted"
        drops = [it for it in self[dropped_requests] if it.account_id == account.account_id]
        if drops:
            self[dropped_requests].delete(drops[0].drop_id)
        else:
            is_lost = status == "deleted" and not account.handed_to
            owns = None if is_lost else account.owns
            self[system_accounts].update(account.account_id, status=status, owns=owns)
        return "accepted" if self._system(account.system).connection == "relay" else status
