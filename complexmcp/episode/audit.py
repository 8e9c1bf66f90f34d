"""The audit log: every write that an agent tried, and what came of it."""

from dataclasses import dataclass

from complexmcp.scoring.review import Review
from complexmcp.trace import Change
from complexmcp.values import Json


@dataclass(frozen=True, slots=True)
class AuditEntry:
    at_s: float
    tool: str
    arguments: Json
    changes: tuple[Change, ...]
    """Empty if the write was refused or had no effect."""
    broken_rule: str | None
    collateral: bool


def audit_log(review: Review) -> list[AuditEntry]:
    return [
        AuditEntry(
            call.started_s,
            call.tool,
            call.arguments,
            call.changes,
            call.broken_rule,
            entry in review.state.collateral,
        )
        for call, entry in zip(review.calls, review.progress.entries, strict=True)
        if call.traits.writes or call.broken_rule
    ]
