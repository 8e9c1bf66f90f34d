"""Several tasks share this step, which funds the operating account."""

from complexmcp.authoring import Plan, Ref


def transfer_from_reserve(plan: Plan, accounts: Ref, amount: object) -> Ref:
    """Plan a transfer from the listed reserve account to the operating one. Return its entry."""
    return plan.call(
        "payments_transfer",
        from_account_id=accounts.where(name="reserve")["ledger_account_id"],
        to_account_id=accounts.where(name="operating")["ledger_account_id"],
        amount=amount,
    )
