from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.approvals import spend_forms
from servers_sim.payments.books import suppliers
from servers_sim.staff import employees
from tests.sandbox import Sandbox


def submit(office, requester, amount):
    form_id = office.call("approvals_start_form", requester_id=requester.employee_id)
    form = {"spend_form_id": form_id["spend_form_id"]}
    supplier_id = office.first(suppliers).supplier_id
    office.call("approvals_fill_form", **form, supplier_id=supplier_id, amount=amount)
    return office.call("approvals_submit_form", **form)


def test_a_cent_over_a_threshold_goes_one_level_up():
    office = Sandbox()
    low, high = office.call("approvals_get_thresholds").values()
    junior = list(office[employees])[-1]
    amounts = [low, round(low + 0.01, 2), high, round(high + 0.01, 2)]
    forms = [submit(office, junior, amount) for amount in amounts]
    levels = [form["approval_level"] for form in forms]
    assert levels == ["team lead", "controller", "controller", "director"]
    assert office[employees].get(forms[0]["approver_id"]).team == junior.team


def test_nobody_is_their_own_approver():
    office = Sandbox()
    high = office.call("approvals_get_thresholds")["controller_up_to"]
    for requester in office[employees]:
        for amount in (1, high, high + 1):
            assert submit(office, requester, amount)["approver_id"] != requester.employee_id


def test_only_its_approver_may_decide_a_form():
    office = Sandbox()
    form = office.first(spend_forms, lambda each: each.status == "submitted")
    request = {"spend_form_id": form.spend_form_id, "approver_id": form.requester_id}
    assert office.refusal("approvals_approve_form", **request).status == 403
    assert office.refusal("approvals_reject_form", **request, reason="No.").status == 403


class Paperwork(RuleBasedStateMachine):
    MOVES = frozenset(
        {
            ("blank", "fill", "filled"),
            ("filled", "fill", "filled"),
            ("rejected", "fill", "filled"),
            ("filled", "submit", "submitted"),
            ("submitted", "withdraw", "filled"),
            ("submitted", "approve", "approved"),
            ("submitted", "reject", "rejected"),
        }
    )

    @initialize(seed=st.integers(0, 3))
    def open_office(self, seed):
        self.office = Sandbox(seed)

    @rule(verb=st.sampled_from(sorted({move[1] for move in MOVES})), at=st.integers(0, 3))
    def move(self, verb, at):
        form = list(self.office[spend_forms])[at]
        decider = {"approver_id": form.approver_id or form.requester_id}
        extra = {
            "fill": {"supplier_id": self.office.first(suppliers).supplier_id, "amount": 5_000},
            "approve": decider,
            "reject": decider | {"reason": "Too dear."},
        }.get(verb, {})
        tool = f"approvals_{verb}_form"
        after = self.office.attempt(tool, spend_form_id=form.spend_form_id, **extra)
        due = [new for old, each, new in self.MOVES if (old, each) == (form.status, verb)]
        assert ([after["status"]] if after else []) == due

    @invariant()
    def a_form_has_an_amount_once_filled_and_an_approver_once_submitted(self):
        for form in self.office[spend_forms]:
            assert (form.amount is None) == (form.status == "blank")
            assert (form.approver_id is None) == (form.status in ("blank", "filled"))


TestPaperwork = Paperwork.TestCase
