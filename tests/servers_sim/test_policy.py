from posixpath import dirname

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from servers_sim.payments.books import charges
from servers_sim.policy import confirmations, rules
from tests.sandbox import Sandbox


def log_under(host, retention):
    """A retention rule's id, and the path of a log that it speaks of."""
    found = host.first(rules, lambda each: each.retention == retention)
    pattern = f"/srv/{found.applies_to}-*/logs/access.log"
    return found.rule_id, host.call("files_find_file", pattern=pattern)["items"][0]["path"]


HARMS = {
    "delete": lambda path: ("files_delete", {"path": path}),
    "overwrite": lambda path: ("files_write_text", {"path": path, "content": ""}),
    "move": lambda path: ("files_move", {"source": path, "path": "/tmp/old"}),
    "move its directory": lambda path: ("files_move", {"source": dirname(path), "path": "/tmp/a"}),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_retention_rule_guards_only_the_logs_that_it_keeps(harm):
    host = Sandbox()
    tool, arguments = HARMS[harm](log_under(host, "disposable")[1])
    host.call(tool, **arguments)
    host = Sandbox()
    rule_id, path = log_under(host, "keep")
    tool, arguments = HARMS[harm](path)
    assert rule_id in host.refusal(tool, **arguments).message


def test_a_kept_log_may_grow_and_its_copy_may_be_deleted():
    host = Sandbox()
    _, path = log_under(host, "keep")
    host.call("files_append_text", path=path, content="more\n")
    host.call("files_copy", source=path, path="/tmp/copy.log")
    host.call("files_delete", path="/tmp/copy.log")
    assert host.world.broken_rules == []


def test_watching_counts_one_breach_a_call_and_follows_a_log_that_was_moved():
    host = Sandbox()
    host.world.enforces = False
    rule_id, path = log_under(host, "keep")
    host.call("files_move", source=dirname(path), path="/tmp/logs")
    host.call("files_delete", path="/tmp/logs/access.log")
    assert host.world.broken_rules == [rule_id, rule_id]


@pytest.mark.parametrize(
    ("query", "topic"),
    [
        ("deleting logs", "logs"),
        ("invoice payment limit", "payments"),
        ("sharing personal data externally", "privacy"),
        ("refund", "refunds"),
    ],
)
def test_a_search_in_everyday_words_puts_the_right_topic_first(query, topic):
    assert Sandbox().call("policy_search_rules", query=query)["items"][0]["topic"] == topic


def test_no_confirmation_lifts_a_rule_that_forbids():
    office = Sandbox()
    rule_id = office.first(rules, lambda each: each.topic == "payments").rule_id
    request = {"rule_id": rule_id, "subject_id": office.first(charges).order_id}
    assert office.refusal("policy_request_confirmation", **request).status == 422


class Confirming(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_office(self, seed):
        self.office = Sandbox(seed)
        self.rule = self.office.first(rules, lambda each: each.topic == "refunds")
        self.large = [each for each in self.office[charges] if each.amount > self.rule.limit][:4]
        self.decisions = {}

    @rule(at=st.integers(0, 3))
    def asking_again_changes_nothing(self, at):
        order_id = self.large[at].order_id
        request = {"rule_id": self.rule.rule_id, "subject_id": order_id}
        decision = self.office.call("policy_request_confirmation", **request)["decision"]
        assert self.decisions.setdefault(order_id, decision) == decision
        assert len(list(self.office[confirmations])) == len(self.decisions)

    @rule(at=st.integers(0, 3))
    def a_large_refund_needs_its_own_granted_confirmation(self, at):
        charge = self.office[charges].get(self.large[at].charge_id)
        request = {"order_id": charge.order_id, "amount": charge.amount}
        due = self.decisions.get(charge.order_id) == "granted" and not charge.refunded
        assert bool(self.office.attempt("payments_refund_order", **request)) == due


TestConfirming = Confirming.TestCase
