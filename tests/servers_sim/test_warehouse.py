from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from servers_sim.erp import stock
from servers_sim.warehouse import backorders, holds, picks
from tests.sandbox import Sandbox


class Picking(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.floor = Sandbox()
        self.product = {"product_id": self.floor.first(stock).product_id}
        self.units = self.count()

    def count(self):
        kept = [each.quantity for table in (holds, picks) for each in self.floor[table]]
        return sum(kept) + sum(each.available for each in self.floor[stock])

    @rule(verb=st.sampled_from(["reserve", "deduct"]), quantity=st.integers(1, 150))
    def take(self, verb, quantity):
        self.floor.attempt(f"warehouse_{verb}_stock", **self.product, quantity=quantity)

    @rule(release=st.booleans(), extra=st.integers(0, 1))
    def settle_a_hold(self, release, extra):
        for hold in list(self.floor[holds])[:1]:
            held = self.product | {"hold_id": hold.hold_id}
            if release:
                self.floor.call("warehouse_release_hold", **held)
            else:
                self.floor.attempt("warehouse_deduct_stock", **held, quantity=hold.quantity + extra)

    @invariant()
    def units_are_conserved_and_one_call_at_a_time_never_oversells(self):
        assert self.count() == self.units
        assert min(each.available for each in self.floor[stock]) >= 0
        assert not list(self.floor[backorders])


TestPicking = Picking.TestCase
