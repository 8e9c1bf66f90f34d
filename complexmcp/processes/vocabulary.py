"""The vocabulary gives a generated process its names, which are drawn with no regard to order."""

from collections.abc import Sequence
from itertools import count

from complexmcp.core.rng import Rng
from complexmcp.processes.model import Trigger


def _split(text: str) -> list[str]:
    return text.split(", ")


_SUBJECTS = {
    "Claims handling": "claim form, policy, damage report, repair estimate, witness statement, "
    "medical report, settlement offer, excess, loss reserve, payout, fraud report, cover note",
    "Purchasing": "requisition, quote, purchase order, supplier record, contract, delivery note, "
    "invoice, budget, price list, credit note, tender, warranty",
    "Hiring": "job posting, application, reference, interview plan, offer letter, work permit, "
    "salary band, contract, training plan, equipment order, payroll record, relocation budget",
    "Lending": "loan application, credit report, valuation, income statement, guarantee, "
    "repayment plan, loan offer, mortgage deed, risk rating, tax return, fee schedule, mandate",
    "Freight forwarding": "booking, packing list, customs entry, bill of lading, route plan, "
    "export licence, freight invoice, cargo manifest, storage order, permit, tariff, load plan",
    "Plant maintenance": "work order, inspection report, parts list, safety permit, shift plan, "
    "service contract, fault report, cost estimate, asset record, test plan, manual, warranty",
}
_QUALIFIERS = _split(
    "annual, regional, internal, external, domestic, foreign, joint, standard, special, group, "
    "branch, partner, corporate, seasonal"
)
_TASKS = _split(
    "Check {}, Review {}, Update {}, Verify {}, Assess {}, Confirm {}, Record {}, Audit {}, "
    "Annotate {}, Classify {}, Copy {}, Reconcile {}, Summarise {}, Circulate {}, Discuss {}"
)
_EVENTS: dict[Trigger, str] = {
    "message": "{} received, {} returned, {} amended, {} queried, {} acknowledged, {} disputed",
    "signal": "{} released, {} announced, {} frozen, {} reissued",
    "conditional": "{} is available, {} is out of date, {} is flagged, {} has changed",
    "error": "{} invalid, {} missing, {} unreadable, {} duplicated",
    "escalation": "{} escalated, {} needs a manager, {} needs an expert, {} at risk",
    "link": "{} desk, {} queue, {} office, {} team",
    "terminate": "{} abandoned, {} dropped, {} called off, {} void",
    "compensate": "{} rolled back, {} reversed, {} unwound, {} set aside",
    "cancel": "{} cancelled, {} annulled, {} rescinded, {} stopped",
    "none": "{} settled, {} handled, {} dealt with, {} in order, {} on file, {} noted",
}
_PHRASES: dict[str, list[str]] = {
    "task": _TASKS,
    "send": _split("Send {}, Request {}, Forward {}, Ask about {}"),
    "receive": _split("Receive {}, Await {}, Collect {}, Take in {}"),
    "subprocess": _split("Handle {}, Process {}, Manage {}, Work on {}, Administer {}"),
    "question": _split("{} complete?, {} accepted?, {} correct?, {} valid?, {} signed?"),
    "category": _split("{} priority, {} risk, {} complexity, {} impact"),
    "number": _split("{} amount, {} score, {} value, {} age"),
    "needs": _split("{} checks, {} approvals, {} opinions, {} reviews"),
    **{trigger: _split(phrases) for trigger, phrases in _EVENTS.items()},
}
_UNDOINGS = {
    "Submit {}": "Withdraw",
    "Approve {}": "Revoke",
    "Lock {}": "Unlock",
    "Register {}": "Deregister",
    "Publish {}": "Retract",
}
_MAX_DRAWS = 50

LEVELS = _split("low, medium, high")
DEPARTMENTS = _split("legal, finance, compliance, security, technical, tax")
PARTNERS = _split("Customer, Bank, Agency, Regulator, Broker, Auditor")
DURATIONS_S = {"15 minutes": 900, "1 hour": 3600, "4 hours": 14400, "1 day": 86400}


class Vocabulary:
    """A vocabulary holds one line of business, and gives no name twice."""

    def __init__(self, rng: Rng, activities: int) -> None:
        self.business = rng.pick([*_SUBJECTS])
        plain = _split(_SUBJECTS[self.business])
        qualified = [f"{qualifier} {subject}" for qualifier in _QUALIFIERS for subject in plain]
        # All subjects are there from the start, or a qualifier would mark a late activity.
        extra = min(max(activities // 3 - len(plain), 0), len(qualified))
        self._subjects = plain + rng.sample(qualified, extra)
        self._rng = rng
        self._used: set[str] = set()

    def name(self, purpose: str) -> str:
        """Return a new name for a kind of task or gateway, or for an event with this trigger."""
        return self._draw(_PHRASES[purpose])

    def name_with_undoing(self) -> tuple[str, str]:
        """Return new names for a task and for its compensation handler."""
        name = self._draw([*_UNDOINGS])
        verb, subject = name.split(maxsplit=1)
        return name, f"{_UNDOINGS[verb + ' {}']} {subject}"

    def _draw(self, phrases: Sequence[str]) -> str:
        draws = count(1)
        while True:
            name = self._rng.pick(phrases).format(self._rng.pick(self._subjects)).capitalize()
            if next(draws) > _MAX_DRAWS:
                name += f" {self._rng.between(100, 999)}"
            if name not in self._used:
                self._used.add(name)
                return name
