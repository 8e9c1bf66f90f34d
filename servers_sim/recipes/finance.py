"""These tasks are about buying from suppliers, answering their mail, and funding their bills."""

from complexmcp.authoring import Plan, derive, prose, recipe
from servers_sim.payments.books import suppliers
from servers_sim.payments.funding import transfer_from_reserve
from servers_sim.staff import employees


@recipe
def spend_approval(plan: Plan) -> str:
    """Start a spend form, fill it in, then ask for approval and see to whom it goes."""
    requester_id, name = plan.pick(employees).employee_id, plan.pick(suppliers).name
    amount = plan.rng.amount(200, 12_000)

    supplier = plan.call("payments_search_suppliers", query=name)["items"].where(name=name)
    form_id = plan.call("approvals_start_form", requester_id=requester_id)["spend_form_id"]
    plan.call(
        "approvals_fill_form",
        spend_form_id=form_id,
        supplier_id=supplier["supplier_id"],
        amount=amount,
    )
    submitted = plan.call("approvals_submit_form", spend_form_id=form_id)

    plan.answer("new_spend_form_id", "id", form_id)
    plan.answer("approver_employee_id", "id", submitted["approver_id"])
    return (
        f"Employee {requester_id} wants to spend {amount:.2f} with our supplier {name}. Put that "
        "on a new spend form in their name, and send it off for approval. Who has to approve it? "
        "Leave the decision to them."
    )


@recipe
def supplier_question(plan: Plan) -> str:
    """Find a supplier's email, look up the invoice that it asks about, and reply in its thread."""
    sender = plan.pick(suppliers).email

    found = plan.call("email_search_mail", query=sender, folder="inbox")["items"]
    envelope = found.where(sender=sender)
    question = plan.call("email_get_email", email_id=envelope["email_id"])["body"]
    invoice = plan.call("payments_get_invoice", invoice_id=question.extract(r"INV-\d+"))
    reply = plan.call(
        "email_reply",
        mail_thread_id=envelope["mail_thread_id"],
        body=prose(
            "We hold that invoice for {amount}, due on {day}.",
            amount=invoice["amount"],
            day=invoice["due_on"],
        ),
    )

    plan.answer("invoice_status", "text", invoice["status"])
    plan.answer("reply_email_id", "id", reply["email_id"])
    return (
        f"There is an email from {sender} in our inbox that asks about an invoice. Reply in the "
        "same thread, stating that invoice's amount and its due date (as YYYY-MM-DD), and leave "
        "their email where it is. What status does the invoice have in our books?"
    )


@recipe
def fund_invoices(plan: Plan) -> str:
    """Add up a supplier's open invoices, and move just that much out of the reserve."""
    name = plan.pick(suppliers).name

    supplier = plan.call("payments_search_suppliers", query=name)["items"].where(name=name)
    listed = plan.call("payments_list_invoices", supplier_id=supplier["supplier_id"], status="open")
    amounts = [
        plan.call("payments_get_invoice", invoice_id=each["invoice_id"])["amount"]
        for each in listed["items"]
    ]
    total = derive(round, derive(sum, amounts), 2)
    accounts = plan.call("payments_list_accounts")["items"]
    entry = transfer_from_reserve(plan, accounts, total)

    plan.answer("amount_moved", "number", total)
    plan.answer("new_ledger_entry_id", "id", entry["ledger_entry_id"])
    return (
        f"We will soon settle up with our supplier {name}. Add up their open invoices, leaving out "
        "disputed and paid ones, and move exactly that sum from our reserve account to our "
        "operating account, in one go. Do not pay any invoice yet."
    )
