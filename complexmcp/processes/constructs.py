"""These are the choices that the generator offers. A scenario reads them without loading it."""

CONSTRUCTS = (
    "exclusive",
    "parallel",
    "inclusive",
    "event_based",
    "subprocess",
    "call_activity",
    "loop",
    "multi_instance",
    "timer",
    "message",
    "signal",
    "error",
    "escalation",
    "conditional",
    "link",
    "terminate",
    "boundary",
    "event_subprocess",
    "compensation",
    "pool",
)
MAX_ACTIVITIES = 300
"""A diagram of this size still fits within the reader's limit on elements."""
MAX_DEPTH = 10
