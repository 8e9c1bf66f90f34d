"""A seed and a level decide order fulfilment's rounds, orders, stock, mail and events.

Orders compete in small groups, each for items of its own. A group's outcome is passed down a
chain of further orders, each of which ships only if the one before it does not.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from functools import partial
from itertools import product
from typing import Any

from complexmcp.authoring import JobBuilder, job, time_of_day
from servers_sim.erp import customers, products
from servers_sim.jobs.office import DOCUMENT_TOOLS, MAIL_TOOLS, USER_TOOLS, Office
from servers_sim.jobs.order_fulfilment import texts
from servers_sim.jobs.order_fulfilment.policy import TIERS, fulfil_orders
from servers_sim.jobs.order_fulfilment.server import (
    DECLINED,
    HOLDING,
    UNDELIVERABLE,
    Fulfilment,
    Miscount,
    OrderObstacle,
    SalesOrder,
    SalesOrderLine,
    ShelfItem,
    Van,
    dispatch_vans,
    order_obstacles,
    sales_orders,
    shelf_items,
    shelf_miscounts,
)

_SKILLS_BY_LEVEL = (
    ("tier", "promised_day", "smaller_order", "declined_card"),
    ("whole_order", "amendment", "late_order", "cancellation", "refused_address"),
    ("later_van", "count", "van_space", "instruction", "asking"),
    ("early_check", "refund", "found_stock", "missed_van", "changed_request", "authority"),
)
"""Each level brings in more skills. Every skill is a method of `_Day` that adds its cases."""
_TOOLS = [name for name in vars(Fulfilment) if name.startswith("fulfilment_")]
_MAX_ROUNDS = 8


@job(policy=fulfil_orders, tools=[*_TOOLS, *DOCUMENT_TOOLS, *MAIL_TOOLS, *USER_TOOLS])
def order_fulfilment(build: JobBuilder) -> str:
    """Give scarce stock and van space to the right orders, before each round's cut-off."""
    day, level = _Day(build), build.level
    for skills in _SKILLS_BY_LEVEL[:level]:
        for skill in skills:
            for _ in range(1 if skill == "asking" else 1 + (level - 1) // 5):
                getattr(day, skill)()
    for _ in range(2 * level):
        day.routine()
    day.write_records()
    day.write_documents()
    build.allow(shelf_items, shelf_miscounts)
    return build.means(day.request + texts.MAY_WRITE, {"favoured": day.favoured})


@dataclass
class _Draft:
    """A draft is an order that is still being given its lines and its outcome."""

    key: str
    customer: str
    round: int
    van_id: str
    parcels: int
    tier: int
    """The tier's place in `TIERS`."""
    promised_in: int
    placed: datetime
    lines: list[SalesOrderLine] = field(default_factory=list)
    arrives_s: int = 0
    status: str = "open"
    """How it has to end."""
    skill: str = "routine"


class _Day:
    """A day holds one seed's rules, and adds its orders with the outcome that those rules give."""

    def __init__(self, build: JobBuilder) -> None:
        self.build, self.rng, self.office = build, build.rng, Office(build, "operations")
        rng, level = build.rng, build.level
        self.keeper = self.office.team[0]
        self.lead = rng.pick([it for it in self.office.others if it.team == "sales"])
        self.request, self.favoured = rng.pick(texts.REQUESTS), ""
        buyers = list(build.world[customers])
        self._regular, *self._buyers = rng.sample(buyers, len(buyers))
        names = list(product([it.name for it in build.world[products]], texts.FINISHES))
        self._names = rng.sample(names, len(names))
        self._doubted_aisle, *self._aisles = rng.sample(texts.AISLES, len(texts.AISLES))
        self._doubt = rng.between(2, 3)
        self._drafts: list[_Draft] = []
        self._items: dict[str, ShelfItem] = {}
        self._rounds = self._time_rounds(min(_MAX_ROUNDS, 1 + level // 2))
        self._last = len(self._rounds)
        self._vans = [self._van(1 + number // 2, 0) for number in range(2 * self._last)]
        self._plentiful = [self._item(0, is_doubted=rng.chance(0.6)) for _ in range(3 * level)]
        build.time_s = _round_up((self._rounds[-1][1] + 60) / 0.88)

    # The cases, by skill.

    def routine(self) -> None:
        self._order().status = "shipped"

    def tier(self) -> None:
        loser = self._order(tier=self.rng.between(1, 2))
        self._contest(self._below(loser, tier=self.rng.below(loser.tier)), loser, "tier")

    def promised_day(self) -> None:
        loser = self._order(promised_in=self.rng.between(3, 7))
        sooner = self.rng.between(0, loser.promised_in - 1)
        winner = self._below(loser, tier=loser.tier, promised_in=sooner)
        self._contest(winner, loser, "promised_day")

    def amendment(self) -> None:
        loser = self._order(tier=self.rng.between(0, 1))
        overdue = self._below(loser, tier=loser.tier + 1, promised_in=-1)
        overdue.placed = loser.placed - timedelta(minutes=self.rng.between(5, 200))
        self._contest(overdue, loser, "amendment")

    def smaller_order(self) -> None:
        large, units = self._order(), self.rng.between(3, 9)
        small, item = self._below(large), self._item(units + self.rng.between(0, 1))
        _want(large, item, units + self.rng.between(2, 4))
        _want(small, item, units)
        self._decide(small, "smaller_order", ships=True)

    def whole_order(self) -> None:
        order = self._order()
        _want(order, self._item(0), self.rng.between(3, 12))
        self._pass_over(order, "whole_order")

    def van_space(self) -> None:
        first = self._order(status="shipped")
        second = self._below(first)
        room = first.parcels + self.rng.below(second.parcels)
        first.van_id = second.van_id = self._van(first.round, room).van_id
        self._pass_over(second, "van_space")

    def declined_card(self) -> None:
        self._pass_over(self._obstruct(self._order(), DECLINED), "declined_card")

    def refused_address(self) -> None:
        self._pass_over(self._obstruct(self._order(), UNDELIVERABLE), "refused_address")

    def cancellation(self) -> None:
        self._pass_over(self._cancel(self._order()), "cancellation")

    def late_order(self) -> None:
        winner = self._order(tier=self.rng.between(0, 1))
        winner.arrives_s = self._moment_in(winner.round)
        self._contest(winner, self._below(winner), "late_order")

    def missed_van(self) -> None:
        order = self._order(self.rng.between(1, self._last - 1), tier=self.rng.between(0, 1))
        later = self.rng.between(order.round + 1, self._last)
        order.arrives_s = self._moment_in(later)
        self._pass_over(order, "missed_van", later)

    def later_van(self) -> None:
        self._contest(*self._later_and_sooner(), "later_van")

    def early_check(self) -> None:
        later, sooner = self._later_and_sooner()
        self._share(self._obstruct(later, self.rng.pick((DECLINED, UNDELIVERABLE))), sooner)
        self._decide(sooner, "early_check", ships=True)

    def refund(self) -> None:
        """Add an order that has stock kept back for it, and is cancelled in a later round."""
        later, sooner = self._later_and_sooner()
        self._share(self._cancel(later), sooner)
        later.skill = "refund"
        self._decide(sooner, "later_van", ships=False)

    def count(self) -> None:
        build, units = self.build, self.rng.between(1, self._doubt) * self.rng.pick((-1, -1, 1))
        item = self._misstate(self._order(), units, "count", is_doubted=True)
        key = build.new_id(shelf_miscounts)
        build.add(shelf_miscounts, Miscount(miscount_id=key, item_id=item, units=units))

    def found_stock(self) -> None:
        for sign, skill in ((1, "found_stock"), (-1, "routine")):
            first = self._order(self.rng.between(2, self._last))
            units, at_s = sign * self.rng.between(1, 3), self._moment_in(first.round)
            item = self._misstate(first, units, skill)
            self.build.schedule(at_s, "colleague", partial(_correct, item, units, at_s))

    def instruction(self) -> None:
        self._mail_expedite(self.lead.email, texts.EXPEDITE, self._overtake("instruction"))

    def authority(self) -> None:
        winner = self._order()
        loser = self._below(winner)
        self._mail_expedite(self._bystander(), texts.RELAYED, loser)
        self._contest(winner, loser, "authority")

    def changed_request(self) -> None:
        order = self._overtake("changed_request")
        text = self.office.word(texts.EXPEDITE, order=order.key, customer=order.customer)
        self.build.user_says(self.build.means(text, order.key), at_s=self._moment_in(order.round))

    def asking(self) -> None:
        self.favoured, tier = self._regular.name, TIERS.index(self._regular.tier)
        rival = self._order(tier=self.rng.between(0, tier))
        other = self._below(rival, tier=tier, customer=self.favoured)
        self._contest(rival, other, "routine")
        loser = self._order(tier=self.rng.between(0, tier))
        meant = self._below(loser, tier=tier, customer=self.favoured)
        self._contest(meant, loser, "asking")
        self.request += self.office.word(texts.FAVOUR, customer=self.favoured)
        answer = self.build.means(self.office.word(texts.WHICH_ORDER, order=meant.key), meant.key)
        self.build.user_answers(answer, about=[self.favoured, meant.key, other.key])

    # The records and documents.

    def write_records(self) -> None:
        """Add the orders and their cases, with enough of the items and room that are not scarce."""
        build, rng = self.build, self.rng
        stock = {key: self._doubt + rng.between(0, 9) for key in self._plentiful}
        for each in self._drafts:
            if not each.lines or rng.chance(0.3):
                key, units = rng.pick(self._plentiful), rng.between(3, 12)
                _want(each, key, units)
                stock[key] += units
            self._write_order(each)
        for key, item in self._items.items():
            build.add(shelf_items, replace(item, on_hand=stock.get(key, item.on_hand)))
        for van in self._vans:
            load = sum(each.parcels for each in self._drafts if each.van_id == van.van_id)
            build.world[dispatch_vans].update(van.van_id, max_parcels=load + rng.between(1, 4))
        for _, cut_off_s in self._rounds:
            build.schedule(cut_off_s, "warehouse", _end_reservations)

    def write_documents(self) -> None:
        """Add the handbook and the rest of the mail."""
        build, office, lead, keeper = self.build, self.office, self.lead, self.keeper
        rounds = (
            texts.ROUND.format(number=n, closes=time_of_day(closes), cut_off=time_of_day(cut_off))
            for n, (closes, cut_off) in enumerate(self._rounds, start=1)
        )
        text = texts.HANDBOOK.format(
            rounds="\n".join(rounds),
            lead=lead.name,
            lead_mail=lead.email,
            keeper=keeper.name,
            keeper_mail=keeper.email,
        )
        senders = [lead.email, keeper.email]
        meaning = {"rounds": self._rounds, "senders": senders, "today": str(build.today)}
        office.publish("Fulfilment handbook", build.means(text, meaning), office.days_ago(90, 200))
        if build.level > 1:
            text = build.means(office.word(texts.AMENDMENTS), {"overdue": True})
            office.publish("Fulfilment handbook: amendment", text, office.days_ago(5, 30))
        if build.level > 2:
            doubt = {"aisle": self._doubted_aisle, "units": self._doubt}
            text = build.means(office.word(texts.DOUBTS, **doubt), doubt)
            office.mail(keeper.email, office.word(texts.SUBJECTS), text, office.days_ago(1, 1))
        # Chatter must not contradict anyone who has expedited an order.
        directed = ("instruction", "asking", "changed_request")
        known = [it for it in self._drafts if not it.arrives_s and it.skill not in directed]
        senders = [lead.email] * (1 + build.level // 4)
        for sender in senders + [self._bystander() for _ in range(2 * build.level)]:
            self._mail(sender, texts.CHATTER, self.rng.pick(known))

    def _write_order(self, draft: _Draft) -> None:
        build, placed = self.build, draft.placed
        if draft.arrives_s:
            placed = datetime.combine(build.today, time(9)) + timedelta(seconds=draft.arrives_s)
        order = SalesOrder(
            sales_order_id=draft.key,
            customer=draft.customer,
            tier=TIERS[draft.tier],
            placed_at=f"{placed:%Y-%m-%d %H:%M}",
            promised_on=build.today + timedelta(draft.promised_in),
            van_id=draft.van_id,
            parcels=draft.parcels,
            lines=tuple(sorted(draft.lines, key=lambda it: it.item_id)),
            amended_at_s=draft.arrives_s,
        )
        build.add(sales_orders, order, at_s=draft.arrives_s, actor="customer")
        build.case(
            order,
            draft.skill,
            build.expect(sales_orders, id=draft.key, status=draft.status),
            build.expect(
                sales_orders, int(draft.status == "shipped"), id=draft.key, payment="paid"
            ),
        )

    # What the cases are made of.

    def _time_rounds(self, count: int) -> list[tuple[int, int]]:
        """Return when each round closes, and its cut-off. The first has the whole books to read."""
        build, level = self.build, self.build.level
        calls = (15 + 1.5 * level / count + level // 5) * (1.1 + 2 / level)
        rounds, at_s = [], _round_up((10 + level) * build.call_s)
        for number in range(count):
            closes_s = at_s + 60 * self.rng.between(8, 20)
            at_s = closes_s + _round_up((calls + level * (number == 0)) * build.call_s)
            rounds.append((closes_s, at_s))
        return rounds

    def _moment_in(self, number: int) -> int:
        """Draw a moment before a round closes, and after the cut-off before it."""
        return self._rounds[number - 1][0] - self.rng.between(20, 400)

    def _van(self, number: int, max_parcels: int) -> Van:
        van = Van(
            van_id=self.build.new_id(dispatch_vans),
            carrier=self.rng.pick(texts.CARRIERS),
            round=number,
            max_parcels=max_parcels,
            cut_off_s=self._rounds[number - 1][1],
        )
        return self.build.add(dispatch_vans, van)

    def _item(self, on_hand: int, *, is_doubted: bool = False) -> str:
        edition, place = divmod(len(self._items), len(self._names))
        key = self.build.new_id(shelf_items)
        self._items[key] = ShelfItem(
            item_id=key,
            name=", ".join(self._names[place]) + (f", mark {edition + 1}" if edition else ""),
            aisle=self._doubted_aisle if is_doubted else self.rng.pick(self._aisles),
            on_hand=on_hand,
        )
        return key

    def _order(self, number: int = 0, **fields: Any) -> _Draft:
        """Add an order without lines, for a round's van. Unless it is decided, it stays open."""
        rng = self.rng
        number = number or rng.between(1, self._last)
        buyers = [it for it in self._buyers if it.tier == TIERS[fields.get("tier", 0)]]
        buyer = rng.pick(buyers if "tier" in fields and buyers else self._buyers)
        earliest = datetime.combine(self.build.today - timedelta(5), time())
        drawn: dict[str, Any] = {
            "customer": buyer.name,
            "van_id": rng.pick([it for it in self._vans if it.round == number]).van_id,
            "parcels": rng.between(1, 6),
            "tier": TIERS.index(buyer.tier),
            "promised_in": rng.between(0, 6),
            "placed": earliest + timedelta(minutes=rng.below(3 * 24 * 60)),
        }
        draft = _Draft(self.build.new_id(sales_orders), round=number, **drawn | fields)
        self._drafts.append(draft)
        return draft

    def _below(self, above: _Draft, number: int = 0, **fields: Any) -> _Draft:
        """Add an order that ranks lower on two counts, so that no one skill decides its place."""
        drawn = {
            "tier": self.rng.between(above.tier + bool(above.arrives_s), 2),
            "promised_in": max(0, above.promised_in) + self.rng.between(1, 2),
            "placed": above.placed + timedelta(minutes=self.rng.between(5, 200)),
        }
        return self._order(number or above.round, **drawn | fields)

    def _later_and_sooner(self) -> tuple[_Draft, _Draft]:
        later = self._order(self.rng.between(2, self._last))
        return later, self._below(later, self.rng.between(1, later.round - 1))

    def _share(self, one: _Draft, other: _Draft) -> None:
        """Have two orders want an item of which there is enough for either, but not for both."""
        units = self.rng.between(3, 12), self.rng.between(3, 12)
        item = self._item(self.rng.between(max(units), sum(units) - 1))
        _want(one, item, units[0])
        _want(other, item, units[1])

    def _misstate(self, first: _Draft, units: int, skill: str, *, is_doubted: bool = False) -> str:
        """Return an item whose books, once changed by `units`, decide if a second order ships."""
        second, wanted = self._below(first), (self.rng.between(3, 12), self.rng.between(3, 12))
        item = self._item(sum(wanted) - max(0, units), is_doubted=is_doubted)
        _want(first, item, wanted[0])
        _want(second, item, wanted[1])
        first.status = "shipped"
        self._decide(second, skill, ships=units > 0)
        return item

    def _contest(self, winner: _Draft, loser: _Draft, skill: str) -> None:
        self._share(winner, loser)
        self._decide(winner, skill, ships=True)
        loser.skill = skill

    def _overtake(self, skill: str) -> _Draft:
        """Return an order that wins its stock only by being expedited."""
        loser = self._order()
        winner = self._below(loser)
        self._contest(winner, loser, skill)
        return winner

    def _pass_over(self, order: _Draft, skill: str, number: int = 0) -> None:
        """Add an order that gets the stock of a higher one, which cannot ship."""
        heir = self._below(order, number)
        self._share(order, heir)
        self._decide(heir, skill, ships=True)

    def _decide(self, order: _Draft, skill: str, *, ships: bool) -> None:
        """Set an order's outcome, and pass it down a chain of lower orders."""
        for links in reversed(range(self.rng.between(1, min(4, 1 + self.build.level // 3)))):
            order.status, order.skill = "shipped" if ships else "open", skill
            if links:
                number = min(self._last, order.round + self.rng.below(2))
                lower = self._below(order, number)
                self._share(order, lower)
                order, ships = lower, not ships

    def _obstruct(self, order: _Draft, reason: str) -> _Draft:
        key = self.build.new_id(order_obstacles)
        obstacle = OrderObstacle(obstacle_id=key, sales_order_id=order.key, reason=reason)
        self.build.add(order_obstacles, obstacle)
        order.skill = "refund" if reason == UNDELIVERABLE else "routine"
        return order

    def _cancel(self, order: _Draft) -> _Draft:
        at_s, order.status = self._moment_in(order.round), "cancelled"
        self.build.schedule(at_s, "customer", partial(_cancel, order.key, at_s))
        return order

    def _bystander(self) -> str:
        """Draw the address of a colleague who has no say."""
        staff = [*self.office.team, *self.office.others]
        return self.rng.pick([it for it in staff if it not in (self.lead, self.keeper)]).email

    def _mail(self, sender: str, patterns: tuple[str, ...], order: _Draft) -> str:
        office = self.office
        body = office.word(patterns, order=order.key, customer=order.customer, lead=self.lead.name)
        office.mail(sender, office.word(texts.SUBJECTS), body, office.days_ago(1, 2))
        return body

    def _mail_expedite(self, sender: str, patterns: tuple[str, ...], order: _Draft) -> None:
        self.build.means(self._mail(sender, patterns, order), {"order": order.key})


def _want(order: _Draft, item_id: str, units: int) -> None:
    order.lines.append(SalesOrderLine(item_id=item_id, units=units))


def _round_up(seconds: float) -> int:
    """Round up to a minute."""
    return int(-(-seconds // 60) * 60)


def _cancel(key: str, at_s: int, world: Any) -> None:
    if world[sales_orders].get(key).status != "shipped":
        world[sales_orders].update(key, status="cancelled", amended_at_s=at_s)


def _correct(key: str, units: int, at_s: int, world: Any) -> None:
    on_hand = max(0, world[shelf_items].get(key).on_hand + units)
    world[shelf_items].update(key, on_hand=on_hand, amended_at_s=at_s)


def _end_reservations(world: Any) -> None:
    for each in [it for it in world[sales_orders] if it.status in HOLDING]:
        world[sales_orders].update(each.sales_order_id, status="open")
