from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.crm import accounts, deals
from servers_sim.erp import products
from servers_sim.staff import employees
from tests.sandbox import Sandbox


def authority(sales, employee_id):
    return sales.call("crm_get_discount_authority", employee_id=employee_id)["max_discount_percent"]


def test_a_lead_qualifies_only_once_its_account_has_a_decision_maker():
    sales = Sandbox()
    lead = sales.first(deals)
    assert sales.refusal("crm_move_deal", deal_id=lead.deal_id, stage="qualified").status == 409
    person = {"account_id": lead.account_id, "name": "Buyer", "role": "decision_maker"}
    sales.call("crm_add_contact", email="boss@client.example", **person)
    assert sales.refusal("crm_add_contact", email="BOSS@client.example", **person).status == 409
    moved = sales.call("crm_move_deal", deal_id=lead.deal_id, stage="qualified")
    assert moved["stage"] == "qualified"


def test_a_discount_replaces_the_last_and_rounds_half_a_cent_up():
    sales = Sandbox()
    account, product_id = list(sales[accounts])[1], sales.first(products).product_id
    sales.call("erp_set_price", product_id=product_id, price=0.75)
    wanted = {"account_id": account.account_id, "product_id": product_id, "quantity": 2}
    deal_id = sales.call("crm_create_deal", **wanted)["deal_id"]
    for stage in ("qualified", "proposal"):
        sales.call("crm_move_deal", deal_id=deal_id, stage=stage)
    grant = {"deal_id": deal_id, "employee_id": account.owner_id}
    sales.call("crm_discount_deal", percent=3, **grant)
    assert sales.call("crm_discount_deal", percent=1, **grant)["value"] == 1.49  # From 1.485.


def test_authority_rises_with_grade_and_stays_within_sales():
    sales = Sandbox()
    head, lead, associate, *_ = (e.employee_id for e in sales[employees] if e.team == "sales")
    outsider = sales.first(employees, lambda each: each.team == "finance").employee_id
    limits = [authority(sales, each) for each in (head, lead, associate, outsider)]
    assert limits[0] > limits[1] > limits[2] > limits[3] == 0


class Selling(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_pipeline(self, seed):
        self.sales = Sandbox(seed)
        self.account = list(self.sales[accounts])[1]

    def own_deals(self):
        return self.sales[deals].of(self.account.account_id)

    @rule(at=st.integers(0, 3), stage=st.sampled_from(["qualified", "proposal", "won", "lost"]))
    def move(self, at, stage):
        before = self.own_deals()[at]
        onward = {"lead": "qualified", "qualified": "proposal", "proposal": "won"}
        allowed = before.stage in onward and stage in (onward[before.stage], "lost")
        moved = self.sales.attempt("crm_move_deal", deal_id=before.deal_id, stage=stage)
        assert bool(moved) == allowed

    @rule(at=st.integers(0, 3), percent=st.integers(1, 40))
    def discount(self, at, percent):
        before, owner_id = self.own_deals()[at], self.account.owner_id
        allowed = before.stage == "proposal" and percent <= authority(self.sales, owner_id)
        grant = {"deal_id": before.deal_id, "percent": percent, "employee_id": owner_id}
        assert bool(self.sales.attempt("crm_discount_deal", **grant)) == allowed

    @invariant()
    def a_value_is_the_list_value_less_the_discount_to_the_cent(self):
        for deal in self.own_deals():
            assert deal.value == round(deal.value, 2)
            assert abs(deal.value - deal.list_value * (1 - deal.discount_percent / 100)) < 0.0051


TestSelling = Selling.TestCase
