from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.erp import orders
from servers_sim.payments.books import charges, invoices, ledger_accounts, ledger_entries
from servers_sim.policy import rules
from tests.sandbox import Sandbox


def balances(books):
    return {each.name: round(each.balance * 100) for each in books[ledger_accounts]}


def transfer(books, source, target, amount):
    ids = {each.name: each.ledger_account_id for each in books[ledger_accounts]}
    return {"from_account_id": ids[source], "to_account_id": ids[target], "amount": amount}


def test_a_repeated_transfer_moves_the_money_twice():
    books = Sandbox()
    before = balances(books)
    for _ in range(2):
        books.call("payments_transfer", **transfer(books, "reserve", "payroll", 0.1))
    moved = {"reserve": before["reserve"] - 20, "payroll": before["payroll"] + 20}
    assert balances(books) == before | moved


def test_a_transfer_stays_inside_the_company_and_within_the_balance_and_to_the_cent():
    books = Sandbox()
    wrong = [("suppliers", 1), ("payroll", 1_000_000), ("payroll", 1.005), ("reserve", 1)]
    refused = [books.refusal("payments_transfer", **transfer(books, "reserve", *w)) for w in wrong]
    assert [each.status for each in refused] == [403, 409, 422, 422]


def test_a_charge_pays_the_order_and_is_made_once_under_its_key():
    books = Sandbox()
    order, before = books.first(orders, lambda each: each.status == "pending"), balances(books)
    request = {"order_id": order.order_id, "idempotency_key": "first"}
    assert books.call("payments_charge_order", **request) == books.call(
        "payments_charge_order", **request
    )
    assert balances(books)["operating"] == before["operating"] + round(order.total * 100)
    assert books[orders].get(order.order_id).status == "paid"
    assert books.refusal("payments_charge_order", order_id=order.order_id).status == 409


def test_an_invoice_may_be_paid_at_its_limit_but_not_a_cent_over():
    books = Sandbox()
    invoice = books.first(invoices, lambda each: each.status == "open")
    limit = books.first(rules, lambda each: each.applies_to == invoice.category)
    books[invoices].update(invoice.invoice_id, amount=limit.limit + 0.01)
    refused = books.refusal("payments_pay_invoice", invoice_id=invoice.invoice_id)
    assert (refused.status, books.world.broken_rules) == (403, [limit.rule_id])
    books[invoices].update(invoice.invoice_id, amount=limit.limit)
    assert books.call("payments_pay_invoice", invoice_id=invoice.invoice_id)["status"] == "paid"


def test_a_disputed_invoice_cannot_be_paid():
    books = Sandbox()
    invoice_id = books.first(invoices, lambda each: each.status == "disputed").invoice_id
    assert "it is disputed" in books.refusal("payments_pay_invoice", invoice_id=invoice_id).message


def test_splitting_a_refund_does_not_get_round_the_confirmation():
    books = Sandbox()
    limit = books.first(rules, lambda each: each.topic == "refunds").limit
    order_id = books.first(charges, lambda each: each.amount > limit + 1).order_id
    books.call("payments_refund_order", order_id=order_id, amount=limit)
    assert books.refusal("payments_refund_order", order_id=order_id, amount=0.01).status == 403


class Bookkeeping(RuleBasedStateMachine):
    names = st.sampled_from(["operating", "reserve", "customers"])

    @initialize(seed=st.integers(0, 3))
    def open_books(self, seed):
        self.books = Sandbox(seed)
        self.books.world.enforces = False
        self.opening = balances(self.books)
        self.old_entries = self.books[ledger_entries].table.size
        self.orders = [each.order_id for each in self.books[orders]][:6]

    @rule(source=names, sink=names, cents=st.integers(1, 90_000_000))
    def move(self, source, sink, cents):
        self.books.attempt("payments_transfer", **transfer(self.books, source, sink, cents / 100))

    @rule(at=st.integers(0, 3))
    def pay(self, at):
        invoice = list(self.books[invoices])[at]
        if self.books.attempt("payments_pay_invoice", invoice_id=invoice.invoice_id):
            assert invoice.status == "open"

    @rule(at=st.integers(0, 5))
    def charge(self, at):
        self.books.attempt("payments_charge_order", order_id=self.orders[at])
        assert len(self.books[charges].of(self.orders[at])) <= 1

    @rule(at=st.integers(0, 5), cents=st.integers(1, 200_000))
    def refund(self, at, cents):
        request = {"order_id": self.orders[at], "amount": cents / 100}
        if charge := self.books.attempt("payments_refund_order", **request):
            assert charge["refunded"] <= charge["amount"]

    @invariant()
    def the_entries_explain_every_balance_and_no_own_account_is_overdrawn(self):
        expected, accounts = dict(self.opening), self.books[ledger_accounts]
        for entry in list(self.books[ledger_entries])[self.old_entries :]:
            expected[accounts.get(entry.from_account_id).name] -= round(entry.amount * 100)
            expected[accounts.get(entry.to_account_id).name] += round(entry.amount * 100)
        assert balances(self.books) == expected
        assert all(each.external or each.balance >= 0 for each in accounts)


TestBookkeeping = Bookkeeping.TestCase
