"""This grammar covers payments, approvals, the mailbox and company policy."""

from complexmcp.authoring import Plan, Subject, TaskGrammar, prose
from servers_sim.approvals import spend_forms
from servers_sim.email import emails, mail_threads
from servers_sim.grammar.people import employee
from servers_sim.grammar.shop import order
from servers_sim.payments.books import invoices, suppliers
from servers_sim.payments.funding import transfer_from_reserve
from servers_sim.policy import rules

grammar = TaskGrammar()

supplier = grammar.entity("supplier", suppliers, search="payments_search_suppliers")
invoice = grammar.entity("supplier invoice", invoices, read="payments_get_invoice")
form = grammar.entity("spend form", spend_forms, read="approvals_get_form")
email = grammar.entity("email", emails, read="email_get_email")
thread = grammar.entity("mail thread", mail_threads, read="email_get_thread")
rule = grammar.entity("policy rule", rules, read="policy_get_rule")

grammar.fact(invoice, "amount", "number", adds_up=True)
grammar.fact(invoice, "due date", "date", "due_on")
grammar.fact(invoice, "spending category", "text", "category")
grammar.fact(order, "card charge id", "id", "charge_id", via="payments_get_charge")
grammar.fact(form, "amount", "number", adds_up=True)
grammar.fact(form, "status", "text")
grammar.fact(email, "sender's address", "text", "sender")
grammar.fact(thread, "subject line", "text", "subject")
grammar.fact(rule, "money limit", "number", "limit")

grammar.link(invoice, "the supplier who issued {}", supplier, "supplier_id")
grammar.link(form, "the supplier named on {}", supplier, "supplier_id")
grammar.link(form, "the employee named as requester on {}", employee, "requester_id")
grammar.link(form, "the employee named as approver on {}", employee, "approver_id")
grammar.link(email, "the mail thread that holds {}", thread, "mail_thread_id")
grammar.link(
    email,
    "the supplier invoice mentioned in {}",
    invoice,
    lambda reply: reply["body"].extract(r"INV-\d+"),
)
grammar.link(
    thread,
    "the email that we received in {}",
    email,
    lambda reply: reply["emails"].where(folder="inbox")["email_id"],
)
grammar.link(
    supplier,
    "the one paid supplier invoice from {}",
    invoice,
    lambda reply: reply["items"].where(status="paid")["invoice_id"],
    via="payments_list_invoices",
)
grammar.link(
    employee,
    "the spend form whose requester is {}",
    form,
    lambda reply: reply["items"].where()["spend_form_id"],
    via="approvals_list_forms",
)

grammar.many(
    supplier,
    "the open supplier invoices from {}",
    invoice,
    lambda reply: reply["items"].having(status="open").each("invoice_id"),
    via="payments_list_invoices",
)


@grammar.action(order, where=lambda row: row.status == "pending")
def charge(plan: Plan, order: Subject) -> str:
    charged = plan.call("payments_charge_order", order_id=order.id)
    plan.answer("new_charge_id", "id", charged["charge_id"])
    return f"charge the customer's card for {order}, and tell me the charge's id"


@grammar.action(invoice, where=lambda row: row.status == "open")
def fund(plan: Plan, invoice: Subject) -> str:
    accounts = plan.call("payments_list_accounts")["items"]
    entry = transfer_from_reserve(plan, accounts, invoice["amount"])
    plan.answer("new_ledger_entry_id", "id", entry["ledger_entry_id"])
    return (
        f"move the amount of {invoice} from our reserve account to our operating account, without "
        "paying the invoice, and tell me the ledger entry's id"
    )


@grammar.action(form, supplier, where=lambda row: row.status == "blank")
def fill_and_submit(plan: Plan, form: Subject, supplier: Subject) -> str:
    amount = plan.rng.amount(200, 12_000)
    plan.call("approvals_fill_form", spend_form_id=form.id, supplier_id=supplier.id, amount=amount)
    submitted = plan.call("approvals_submit_form", spend_form_id=form.id)
    plan.answer("approver_employee_id", "id", submitted["approver_id"])
    return (
        f"fill in {form} for a purchase of {amount:.2f} from {supplier}, then send it off for "
        "approval, and tell me the id of the employee who must approve it"
    )


@grammar.action(form, where=lambda row: row.status == "submitted")
def approve(plan: Plan, form: Subject) -> str:
    plan.call("approvals_approve_form", spend_form_id=form.id, approver_id=form["approver_id"])
    return f"record that {form} has been approved by its approver"


@grammar.action(email, where=lambda row: row.folder == "inbox")
def archive(plan: Plan, email: Subject) -> str:
    plan.call("email_archive_email", email_id=email.id)
    return f"archive {email}"


@grammar.action(invoice)
def draft_reminder(plan: Plan, invoice: Subject) -> str:
    address = f"desk{plan.rng.between(10, 99)}@company.example"
    draft = plan.call(
        "email_save_draft",
        to=[address],
        subject=prose("About {invoice}", invoice=invoice.id),
        body=prose("It comes to {amount}.", amount=invoice["amount"]),
    )
    plan.answer("draft_email_id", "id", draft["email_id"])
    return (
        f"draft, but do not send, an email to {address} about {invoice}, with the invoice's id in "
        "the subject and its amount in the body, and tell me the draft's id"
    )
