"""The HR server holds the employee directory, reporting lines, leave and onboarding."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Annotated, Literal, get_args

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    InitialState,
    Lifecycle,
    Limit,
    Page,
    Record,
    Row,
    SimServer,
    ToolError,
    page,
    table,
    tool,
)
from servers_sim.search import search
from servers_sim.staff import TEAMS, Employee, EmployeeId, Team, employees

LeaveRequestId = Annotated[str, "A leave request's id, such as LVE-123456."]
Grade = Literal["head", "lead", "associate"]
LeaveStatus = Literal["pending", "approved", "declined", "cancelled"]
OnboardingStep = Literal["contract", "equipment", "payroll", "security_training"]

LEAVE = Lifecycle[LeaveStatus](
    "leave request",
    approve=(["pending"], "approved"),
    decline=(["pending"], "declined"),
    cancel=(["pending", "approved"], "cancelled"),
)

_CHIEF = TEAMS.index("operations")


class Position(Record):
    position_id: str
    employee_id: str
    grade: Grade
    manager_id: str | None
    office: str
    hired_on: date
    allowance_days: int
    onboarding_left: tuple[OnboardingStep, ...]


class Profile(Employee):
    grade: Grade
    manager_id: str | None
    office: str
    hired_on: date
    onboarding_left: tuple[OnboardingStep, ...]


class Profiles(Record):
    employees: tuple[Profile, ...]


class LeaveRequest(Record):
    leave_request_id: str
    employee_id: str
    first_day: date
    last_day: date
    working_days: int
    status: LeaveStatus

    @property
    def is_void(self) -> bool:
        return self.status == "cancelled"


class LeaveBalance(Record):
    employee_id: str
    allowance_days: int
    approved_days: int
    pending_days: int
    remaining_days: int


class LeavePolicy(Record):
    notice_days: int
    most_working_days_at_once: int


@table("POS", size=1, per=employees)
def positions(row: Row) -> Position:
    """Build a position.

    Each team has a head, a lead and four associates, the last of whom has only just joined.
    """
    rank, team = divmod(row.index, len(TEAMS))
    grades: tuple[Grade, ...] = ("head", "lead", "associate")
    manager = team + len(TEAMS) * row.below(min(rank, 2)) if rank else _CHIEF
    is_new = rank == 5
    return Position(
        position_id=row.id,
        employee_id=row.other_id(employees, row.index),
        grade=grades[min(rank, 2)],
        manager_id=None if row.index == _CHIEF else row.other_id(employees, manager),
        office=row.pick(row.pools.cities),
        hired_on=row.days_ago(2, 20) if is_new else row.days_ago(200, 3000),
        allowance_days=row.between(22, 38),
        onboarding_left=tuple(row.sample(get_args(OnboardingStep), row.between(2, 4) * is_new)),
    )


@table("LVE", size=2, per=employees)
def leave_requests(row: Row) -> LeaveRequest | None:
    """Build a leave request.

    Everyone who is through onboarding has taken some leave, and has asked for more.
    """
    position = row.other(positions, row.index // 2)
    if position.onboarding_left:
        return None
    first_day = row.days_ago(-40, -22) if row.position else row.days_ago(15, 30)
    last_day = first_day + timedelta(days=row.between(2, 9))
    return LeaveRequest(
        leave_request_id=row.id,
        employee_id=position.employee_id,
        first_day=first_day,
        last_day=last_day,
        working_days=_working_days(first_day, last_day),
        status="pending" if row.position and row.chance(0.6) else "approved",
    )


def _working_days(first_day: date, last_day: date) -> int:
    days = range(first_day.toordinal(), last_day.toordinal() + 1)
    return sum(date.fromordinal(day).weekday() < 5 for day in days)


def _leave_policy(seeded: InitialState) -> LeavePolicy:
    rng = seeded.rng("leave policy")
    return LeavePolicy(
        notice_days=rng.between(3, 21), most_working_days_at_once=rng.between(10, 20)
    )


class Hr(SimServer):
    """The employee directory, reporting lines, leave and onboarding."""

    hint = "A 403 can mean that the wrong person was named: look up the employee's manager."

    @tool(per_minute=60)
    def get_employee(self, employee_id: EmployeeId) -> Profile:
        """Get an employee's name, email, team, grade, manager, office and onboarding steps left."""
        position = self._position(employee_id)
        return Profile(
            **vars(self[employees].get(employee_id)),
            grade=position.grade,
            manager_id=position.manager_id,
            office=position.office,
            hired_on=position.hired_on,
            onboarding_left=position.onboarding_left,
        )

    @tool(batch_of="hr_get_employee")
    def get_employees(
        self, employee_ids: Annotated[list[str], Field(max_length=50), "Up to 50 employee ids."]
    ) -> Profiles:
        """Get several employees' directory entries in one call, which spares the rate limit."""
        return Profiles(employees=tuple(map(self.get_employee, employee_ids)))

    @tool
    def search_employees(
        self,
        query: Annotated[str, "All or part of a name or email address. Empty for everyone."] = "",
        team: Team | None = None,
        manager_id: Annotated[
            str | None, "Only the direct reports of this employee, such as EMP-123456."
        ] = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Employee]:
        """Find employees by name, email address, team or manager."""
        matching = search(self[employees], query, lambda each: each.name, lambda each: each.email)
        found = (
            each
            for each in matching
            if team in (None, each.team)
            and (manager_id is None or manager_id == self._position(each.employee_id).manager_id)
        )
        return page(found, cursor, limit)

    @tool(writes=True, read_back="hr_get_employee")
    def set_manager(
        self,
        employee_id: EmployeeId,
        manager_id: Annotated[str, "The new manager's employee id, such as EMP-123456."],
    ) -> Profile:
        """Have an employee report to another head or lead. Reporting lines may not form a loop."""
        position = self._position(employee_id)
        if self._position(manager_id).grade == "associate":
            raise ToolError(422, f"{manager_id} is an associate, and cannot manage anyone.")
        if employee_id in self._chain_from(manager_id):
            raise ToolError(409, f"That would put {employee_id} in their own reporting line.")
        self[positions].update(position.position_id, manager_id=manager_id)
        return self.get_employee(employee_id)

    @tool(writes=True, read_back="hr_get_employee")
    def complete_onboarding_step(self, employee_id: EmployeeId, step: OnboardingStep) -> Profile:
        """Tick off a new hire's next onboarding step. Steps are done in the order listed."""
        position = self._position(employee_id)
        left = position.onboarding_left
        if step not in left:
            raise ToolError(409, f"The {step} step is already done.")
        if step != left[0]:
            raise ToolError(409, f"The {left[0]} step must be done first.")
        self[positions].update(position.position_id, onboarding_left=left[1:])
        return self.get_employee(employee_id)

    @tool(policy=True)
    def get_leave_policy(self) -> LeavePolicy:
        """Get how many days' notice leave needs, and how long one spell of it may be."""
        return _leave_policy(self.world.seeded)

    @tool
    def get_leave_balance(self, employee_id: EmployeeId) -> LeaveBalance:
        """Get an employee's leave allowance, and what remains after approved and pending leave."""
        allowance = self._position(employee_id).allowance_days
        own = self[leave_requests].of(employee_id)
        approved = sum(each.working_days for each in own if each.status == "approved")
        pending = sum(each.working_days for each in own if each.status == "pending")
        return LeaveBalance(
            employee_id=employee_id,
            allowance_days=allowance,
            approved_days=approved,
            pending_days=pending,
            remaining_days=allowance - approved - pending,
        )

    @tool
    def list_leave_requests(
        self, employee_id: EmployeeId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[LeaveRequest]:
        """List an employee's leave requests, earliest leave first."""
        own = self[leave_requests].of(employee_id)
        return page(sorted(own, key=lambda each: each.first_day), cursor, limit)

    @tool
    def get_leave_request(self, leave_request_id: LeaveRequestId) -> LeaveRequest:
        """Get whose leave a request is for, its dates, its working days and its status."""
        return self[leave_requests].get(leave_request_id)

    @tool(writes=True, read_back="hr_list_leave_requests", risky=True)
    def request_leave(
        self,
        employee_id: EmployeeId,
        first_day: date,
        last_day: date,
        idempotency_key: IdempotencyKey = None,
    ) -> LeaveRequest:
        """File a leave request for an employee. Its weekdays come off the balance at once."""
        if self._position(employee_id).onboarding_left:
            raise ToolError(409, "An employee must finish onboarding before asking for leave.")
        days = self._days_needed(first_day, last_day)
        for other in self[leave_requests].of(employee_id):
            stands = other.status in ("pending", "approved")
            if stands and other.first_day <= last_day and first_day <= other.last_day:
                raise ToolError(409, f"Those dates overlap {other.leave_request_id}.")
        if days > (remaining := self.get_leave_balance(employee_id).remaining_days):
            raise ToolError(409, f"That is {days} working days, and only {remaining} remain.")
        return self[leave_requests].create(
            lambda leave_request_id: LeaveRequest(
                leave_request_id=leave_request_id,
                employee_id=employee_id,
                first_day=first_day,
                last_day=last_day,
                working_days=days,
                status="pending",
            ),
            employee_id,
            first_day.isoformat(),
        )

    @tool(writes=True, read_back="hr_get_leave_request")
    def decide_leave(
        self,
        leave_request_id: LeaveRequestId,
        manager_id: Annotated[str, "The employee who decides, such as EMP-123456."],
        decision: Literal["approve", "decline"],
    ) -> LeaveRequest:
        """Approve or decline pending leave as the manager, or as the employee if there is none."""
        request = self[leave_requests].get(leave_request_id)
        if manager_id != (self._position(request.employee_id).manager_id or request.employee_id):
            raise ToolError(403, "Only the employee's own manager may decide on their leave.")
        status = LEAVE.after(decision, request.status)
        return self[leave_requests].update(leave_request_id, status=status)

    @tool(writes=True, read_back="hr_get_leave_request")
    def cancel_leave(self, leave_request_id: LeaveRequestId) -> LeaveRequest:
        """Withdraw leave that has not begun, which gives its days back to the employee."""
        request = self[leave_requests].get(leave_request_id)
        status = LEAVE.after("cancel", request.status)
        if request.first_day <= self.today:
            raise ToolError(409, f"This leave began on {request.first_day}.")
        return self[leave_requests].update(leave_request_id, status=status)

    def _position(self, employee_id: str) -> Position:
        return self[positions].of(employee_id)[0]

    def _chain_from(self, employee_id: str | None) -> Iterator[str]:
        while employee_id:
            yield employee_id
            employee_id = self._position(employee_id).manager_id

    def _days_needed(self, first_day: date, last_day: date) -> int:
        policy = self.get_leave_policy()
        earliest = self.today + timedelta(days=policy.notice_days)
        latest = self.today + timedelta(days=365)
        if not earliest <= first_day <= last_day <= latest:
            raise ToolError(422, f"The dates must be in order, from {earliest} to {latest}.")
        days, most = _working_days(first_day, last_day), policy.most_working_days_at_once
        if not 1 <= days <= most:
            raise ToolError(422, f"That is {days} working days, and must be from 1 to {most}.")
        return days
