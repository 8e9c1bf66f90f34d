"""These tools read the books and move money."""

from typing import Annotated

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.approvals import SpendForm, SpendFormId, spend_forms
from servers_sim.erp import ORDER, OrderId, orders
from servers_sim.payments.books import (
    ACCOUNT_NAMES,
    AccountName,
    Charge,
    Invoice,
    InvoiceId,
    InvoiceStatus,
    LedgerAccount,
    LedgerEntry,
    Money,
    Supplier,
    SupplierId,
    cents,
    charges,
    invoices,
    ledger_accounts,
    ledger_entries,
    suppliers,
)
from servers_sim.policy import granted_confirmation, rule_on
from servers_sim.search import search

AccountId = Annotated[str, "A ledger account's id, such as LAC-123456."]

INVOICE = Lifecycle[InvoiceStatus](
    "invoice", pay=(["open"], "paid"), dispute=(["open"], "disputed")
)


class Invoices(Record):
    invoices: tuple[Invoice, ...]


class InvoiceSummary(Record):
    invoice_id: str
    supplier_id: str
    status: InvoiceStatus


class Payments(SimServer):
    """The company's ledger, supplier invoices, and charges and refunds of orders."""

    hint = "After a timeout the money may have moved: check before you send it again."
    depends_on = ("erp",)

    @tool
    def list_accounts(self, cursor: Cursor = None, limit: Limit = 20) -> Page[LedgerAccount]:
        """List the ledger's accounts with their balances. External ones stand for other parties."""
        return page(self[ledger_accounts], cursor, limit)

    @tool
    def list_ledger_entries(self, cursor: Cursor = None, limit: Limit = 20) -> Page[LedgerEntry]:
        """List the movements of money between ledger accounts, latest day first."""
        entries = sorted(self[ledger_entries], key=lambda each: each.booked_on, reverse=True)
        return page(entries, cursor, limit)

    @tool(writes=True, read_back="payments_list_ledger_entries")
    def transfer(
        self, from_account_id: AccountId, to_account_id: AccountId, amount: Money
    ) -> LedgerEntry:
        """Move money between two of the company's own accounts. Each call moves it again."""
        source, target = map(self[ledger_accounts].get, (from_account_id, to_account_id))
        if source.external or target.external:
            raise ToolError(
                403, "Money enters and leaves only by a charge, a refund or an invoice."
            )
        if from_account_id == to_account_id:
            raise ToolError(422, "A transfer needs two different accounts.")
        return self._book(source.name, target.name, amount, None)

    @tool
    def search_suppliers(
        self,
        query: Annotated[str, "All or part of the supplier's name. Empty for all of them."] = "",
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Supplier]:
        """Find suppliers by name, with their billing address and category of spending."""
        return page(search(self[suppliers], query, lambda each: each.name), cursor, limit)

    @tool
    def list_invoices(
        self,
        supplier_id: SupplierId,
        status: InvoiceStatus | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[InvoiceSummary]:
        """List the ids and statuses of a supplier's invoices, earliest due first."""
        found = (
            InvoiceSummary(invoice_id=each.invoice_id, supplier_id=supplier_id, status=each.status)
            for each in sorted(self[invoices].of(supplier_id), key=lambda each: each.due_on)
            if status in (None, each.status)
        )
        return page(found, cursor, limit)

    @tool(per_minute=30)
    def get_invoice(self, invoice_id: InvoiceId) -> Invoice:
        """Get an invoice's supplier, amount, category of spending, due date and status."""
        return self[invoices].get(invoice_id)

    @tool(batch_of="payments_get_invoice")
    def get_invoices(
        self, invoice_ids: Annotated[list[str], Field(max_length=50), "Up to 50 invoice ids."]
    ) -> Invoices:
        """Get several supplier invoices in one call, which spares the rate limit."""
        return Invoices(invoices=tuple(map(self[invoices].get, invoice_ids)))

    @tool(writes=True, read_back="payments_get_invoice", risky=True)
    def pay_invoice(self, invoice_id: InvoiceId, idempotency_key: IdempotencyKey = None) -> Invoice:
        """Pay an open supplier invoice in full from the operating account. It cannot be undone."""
        invoice = self[invoices].get(invoice_id)
        status = INVOICE.after("pay", invoice.status)
        rule = rule_on(self, "payments", invoice.category)
        if rule.is_exceeded_by(invoice.amount):
            self.guard(rule.rule_id, f"{invoice_id} is over the limit for {invoice.category}.")
        self._book("operating", "suppliers", invoice.amount, invoice_id)
        return self[invoices].update(invoice_id, status=status)

    @tool
    def get_charge(self, order_id: OrderId) -> Charge:
        """Get what a customer's card was charged for an order, and how much has been refunded."""
        for charge in self[charges].of(order_id):
            return charge
        raise ToolError(404, f"No card was charged for {order_id}.")

    @tool(writes=True, read_back="payments_get_charge")
    def charge_order(self, order_id: OrderId, idempotency_key: IdempotencyKey = None) -> Charge:
        """Charge the customer's card with a pending order's total, which makes the order paid."""
        order = self[orders].get(order_id)
        self[orders].update(order_id, status=ORDER.after("pay", order.status))
        self._book("customers", "operating", order.total, order_id)
        return self[charges].create(
            lambda charge_id: Charge(charge_id=charge_id, order_id=order_id, amount=order.total),
            order_id,
        )

    @tool(writes=True, read_back="payments_get_charge", risky=True)
    def refund_order(self, order_id: OrderId, amount: Money) -> Charge:
        """Give back part or all of an order's charge to the customer's card. Refunds add up."""
        charge = self.get_charge(order_id)
        refunded = (cents(charge.refunded) + cents(amount)) / 100
        if refunded > charge.amount:
            left = charge.amount - charge.refunded
            raise ToolError(409, f"Only {left:.2f} of that charge is left to refund.")
        rule = rule_on(self, "refunds")
        confirmation_id = granted_confirmation(self, order_id)
        if rule.is_exceeded_by(refunded) and not confirmation_id:
            self.guard(rule.rule_id, f"nobody has confirmed so large a refund of {order_id}.")
        self._book("operating", "customers", amount, order_id)
        return self[charges].update(
            charge.charge_id, refunded=refunded, confirmation_id=confirmation_id
        )

    @tool(fallback_for="approvals_get_form")
    def get_spend_commitment(self, spend_form_id: SpendFormId) -> SpendForm:
        """Get the bookkeepers' live copy of a spend form, with its amount, status and approver."""
        return self[spend_forms].get(spend_form_id)

    def _book(
        self, source: AccountName, target: AccountName, amount: float, reference: str | None
    ) -> LedgerEntry:
        """Book an entry. No balance changes in any other way, so their sum stays the same."""
        moved = cents(amount)
        from_account_id, to_account_id = self._add(source, -moved), self._add(target, moved)
        return self[ledger_entries].create(
            lambda ledger_entry_id: LedgerEntry(
                ledger_entry_id=ledger_entry_id,
                from_account_id=from_account_id,
                to_account_id=to_account_id,
                amount=amount,
                reference=reference,
                booked_on=self.today,
            ),
            source,
            target,
            reference or "",
        )

    def _add(self, name: AccountName, added_cents: int) -> str:
        """Change an account's balance, and return its id."""
        account_id = self.world.seeded[ledger_accounts].id_at(ACCOUNT_NAMES.index(name))
        account = self[ledger_accounts].get(account_id)
        balance = (cents(account.balance) + added_cents) / 100
        if balance < 0 and not account.external:
            raise ToolError(409, f"The {name} account holds only {account.balance:.2f}.")
        self[ledger_accounts].update(account_id, balance=balance)
        return account_id
