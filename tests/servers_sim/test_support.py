from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.erp import customers, orders
from servers_sim.staff import employees
from servers_sim.support import replies, tickets
from tests.sandbox import Sandbox


def complaint(desk):
    customer_id = desk.first(customers).customer_id
    return {"customer_id": customer_id, "subject": "Squeaky stool", "description": "It squeaks."}


def new_ticket(desk, **options):
    return {
        "ticket_id": desk.call("support_create_ticket", **complaint(desk), **options)["ticket_id"]
    }


def member_of(desk, team):
    return desk.first(employees, lambda each: each.team == team).employee_id


def test_a_new_ticket_heads_its_customers_list_and_is_found_by_its_words_and_priority():
    desk = Sandbox()
    key = new_ticket(desk)
    ticket = desk.call("support_set_priority", **key, priority="high")
    assert (
        desk.call("support_list_tickets", customer_id=ticket["customer_id"])["items"][0] == ticket
    )
    assert desk.call("support_search_tickets", query="SQUEAK", priority="high")["items"] == [ticket]
    assert desk.call("support_search_tickets", query="SQUEAK", priority="normal")["items"] == []


def test_only_an_idempotency_key_stops_a_second_ticket():
    desk = Sandbox()
    assert new_ticket(desk) != new_ticket(desk)
    assert new_ticket(desk, idempotency_key="k") == new_ticket(desk, idempotency_key="k")


def test_a_ticket_cannot_be_about_another_customers_order():
    desk = Sandbox()
    wanted = complaint(desk)
    order = desk.first(orders, lambda each: each.customer_id != wanted["customer_id"])
    assert desk.refusal("support_create_ticket", **wanted, order_id=order.order_id).status == 422


def test_resolving_needs_an_assignee_and_a_reply_that_the_customer_sees():
    desk = Sandbox()
    key = new_ticket(desk)
    assert "Assign it" in desk.refusal("support_resolve_ticket", **key).message
    desk.call("support_assign_ticket", **key, assignee_id=member_of(desk, "support"))
    desk.call("support_add_note", **key, body="Needs oil.")
    assert "Reply to them" in desk.refusal("support_resolve_ticket", **key).message
    desk.call("support_reply_to_ticket", **key, body="Try oiling it.")

    assert desk.call("support_resolve_ticket", **key)["status"] == "resolved"
    assert desk.call("support_list_replies", **key)["total"] == 2


def test_a_closed_ticket_takes_no_reply_and_stays_closed():
    desk = Sandbox()
    key = {"ticket_id": desk.first(tickets, lambda each: each.status == "resolved").ticket_id}
    desk.call("support_close_ticket", **key)
    assert desk.refusal("support_reply_to_ticket", **key, body="Hello").status == 409
    assert desk.refusal("support_reopen_ticket", **key).status == 409
    assert desk.call("support_get_ticket", **key)["status"] == "closed"


def test_escalating_adds_to_the_workload_of_the_slas_contact():
    desk = Sandbox()
    key = new_ticket(desk)
    sla = desk.call("support_get_sla_policy", tier="gold", priority="normal")

    def workload():
        team = desk.call("support_list_workloads")["items"]
        held = {each["employee_id"]: each["active_tickets"] for each in team}
        return held[sla["escalation_contact_id"]]

    before = workload()
    desk.call("support_escalate_ticket", **key, assignee_id=sla["escalation_contact_id"])
    assert workload() == before + 1


def test_a_higher_tier_or_priority_shortens_the_sla_but_never_to_nothing():
    cases = [("standard", "low"), ("gold", "low"), ("gold", "high")]
    for desk in map(Sandbox, range(30)):
        slowest, middling, fastest = (
            desk.call("support_get_sla_policy", tier=tier, priority=priority)["resolve_within_days"]
            for tier, priority in cases
        )
        assert slowest > middling > fastest >= 1


def test_a_profile_follows_writes_to_the_erp():
    desk = Sandbox()
    customer_id = desk.first(customers, lambda each: each.tier != "gold").customer_id
    customer = desk.call("erp_set_customer_tier", customer_id=customer_id, tier="gold")
    assert desk.call("support_get_customer_profile", customer_id=customer_id) == customer


class HelpDesk(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_desk(self, seed):
        self.desk = Sandbox(seed)
        self.key = new_ticket(self.desk)

    @rule(verb=st.sampled_from(["assign", "escalate"]), team=st.sampled_from(["support", "sales"]))
    def hand_over(self, verb, team):
        assignee_id = member_of(self.desk, team)
        self.desk.attempt(f"support_{verb}_ticket", **self.key, assignee_id=assignee_id)

    @rule(tool=st.sampled_from(["support_reply_to_ticket", "support_add_note"]))
    def write(self, tool):
        self.desk.attempt(tool, **self.key, body="Hello")

    @rule(verb=st.sampled_from(["resolve", "reopen", "close"]))
    def move(self, verb):
        self.desk.attempt(f"support_{verb}_ticket", **self.key)

    @invariant()
    def a_ticket_past_open_is_held_in_support_and_a_finished_one_was_answered(self):
        answered = {each.ticket_id for each in self.desk[replies] if not each.internal}
        for ticket in self.desk[tickets]:
            if ticket.assignee_id or ticket.status != "open":
                assert self.desk[employees].get(ticket.assignee_id).team == "support"
            if ticket.status in ("resolved", "closed"):
                assert ticket.ticket_id in answered


TestHelpDesk = HelpDesk.TestCase
