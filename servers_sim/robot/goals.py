"""A goal's course is worked out when it is accepted, and the clock says how far it has come."""

from typing import Literal

from complexmcp.authoring import Record, Row, table, ungraded

Action = Literal["navigate", "pick", "place", "charge"]
Outcome = Literal["succeeded", "aborted", "canceled"]
GoalStatus = Literal["accepted", "executing", "canceling", "succeeded", "aborted", "canceled"]

ROBOT_ID = "ROB-1"
START_S = 1
"""How long a goal is `accepted` before it executes."""
SPEED_M_PER_S = 0.5
ARM_S = 12
ARM_PERCENT = 2
CHARGE_PERCENT_PER_S = 0.4


class Robot(Record):
    """This is the robot as its latest goal will leave it."""

    robot_id: str
    percent_per_m: float
    at: str = ungraded()
    heading_for: str | None = ungraded(default=None)
    """The waypoint that it faces, or None if it has turned to what is at its own."""
    battery_percent: float = ungraded()
    goal_id: str | None = None
    will_slip: bool = False


class Goal(Record):
    """A goal is one request to the robot, with the way that it will end."""

    goal_id: str
    action: Action
    route: tuple[str, ...]
    """All the waypoints that it was meant to pass, from where the robot stood."""
    outcome: Outcome
    error: str | None
    starts_s: float = ungraded()
    ends_s: float = ungraded()
    battery_from: float = ungraded()
    battery_to: float = ungraded()

    def status_at(self, now_s: float) -> GoalStatus:
        if now_s >= self.ends_s:
            return self.outcome
        if self.outcome == "canceled":
            return "canceling"
        return "accepted" if now_s < self.starts_s else "executing"

    def worked_s(self, now_s: float) -> float:
        return round(max(0.0, min(now_s, self.ends_s) - self.starts_s), 6)

    def battery_at(self, now_s: float) -> float:
        whole_s = self.worked_s(self.ends_s)
        share = self.worked_s(now_s) / whole_s if whole_s else 1
        return self.battery_from + share * (self.battery_to - self.battery_from)


@table("ROB", size=0)
def robots(row: Row) -> Robot | None:
    return None


@table("GOAL", size=0)
def goals(row: Row) -> Goal | None:
    return None
