from datetime import timedelta
from itertools import pairwise

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.hr import leave_requests, positions
from servers_sim.staff import employees
from tests.sandbox import Sandbox


def leave(office, employee_id, start, days):
    first_day = office.world.seeded.today + timedelta(days=start)
    last_day = first_day + timedelta(days=days - 1)
    return {"employee_id": employee_id, "first_day": str(first_day), "last_day": str(last_day)}


def test_a_week_of_leave_takes_five_days_until_it_is_cancelled():
    office = Sandbox()
    who = office.first(employees).employee_id

    def remaining():
        return office.call("hr_get_leave_balance", employee_id=who)["remaining_days"]

    before = remaining()
    request = office.call("hr_request_leave", **leave(office, who, 100, 7))
    assert remaining() == before - 5
    office.call("hr_cancel_leave", leave_request_id=request["leave_request_id"])
    assert remaining() == before


def test_leave_needs_the_notice_that_the_policy_states():
    office = Sandbox()
    who = office.first(employees).employee_id
    notice = office.call("hr_get_leave_policy")["notice_days"]
    assert office.refusal("hr_request_leave", **leave(office, who, notice - 1, 3)).status == 422
    assert office.call("hr_request_leave", **leave(office, who, notice, 3))["status"] == "pending"


def test_only_the_manager_decides_on_leave():
    office = Sandbox()
    request = office.first(leave_requests, lambda each: each.status == "pending")
    manager_id = office.call("hr_get_employee", employee_id=request.employee_id)["manager_id"]
    approval = {"leave_request_id": request.leave_request_id, "decision": "approve"}
    assert (
        office.refusal("hr_decide_leave", manager_id=request.employee_id, **approval).status == 403
    )
    assert office.call("hr_decide_leave", manager_id=manager_id, **approval)["status"] == "approved"


def test_a_new_hire_gets_leave_only_after_each_onboarding_step_in_order():
    office = Sandbox()
    hire = office.first(positions, lambda each: each.onboarding_left)
    who, steps = hire.employee_id, hire.onboarding_left
    early = office.refusal("hr_complete_onboarding_step", employee_id=who, step=steps[1])
    assert steps[0] in early.message
    for step in steps:
        assert office.refusal("hr_request_leave", **leave(office, who, 30, 7)).status == 409
        office.call("hr_complete_onboarding_step", employee_id=who, step=step)
    assert office.call("hr_request_leave", **leave(office, who, 30, 7))["working_days"] == 5


def test_an_employee_is_found_by_name_and_among_their_managers_reports():
    office = Sandbox()
    employee = office.first(employees)
    manager_id = office.call("hr_get_employee", employee_id=employee.employee_id)["manager_id"]
    found = office.call("hr_search_employees", query=employee.name.upper(), manager_id=manager_id)
    assert [each["employee_id"] for each in found["items"]] == [employee.employee_id]


class Staffing(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_office(self, seed):
        self.office = Sandbox(seed)
        self.ids = [each.employee_id for each in self.office[employees]]

    @rule(start=st.integers(20, 90), days=st.integers(0, 25))
    def request(self, start, days):
        self.office.attempt("hr_request_leave", **leave(self.office, self.ids[0], start, days))

    @rule(at=st.integers(-2, 1), verb=st.sampled_from(["approve", "decline", "cancel"]))
    def settle(self, at, verb):
        before = self.office[leave_requests].of(self.ids[0])[at]
        boss = self.office[positions].of(self.ids[0])[0].manager_id
        how = {} if verb == "cancel" else {"manager_id": boss, "decision": verb}
        name = "hr_decide_leave" if how else "hr_cancel_leave"
        if self.office.attempt(name, leave_request_id=before.leave_request_id, **how):
            assert before.status == "pending" or (before.status, verb) == ("approved", "cancel")
            assert before.first_day > self.office.world.seeded.today

    @rule(who=st.integers(0, 13), boss=st.integers(0, 13))
    def reorganise(self, who, boss):
        self.office.attempt("hr_set_manager", employee_id=self.ids[who], manager_id=self.ids[boss])

    @invariant()
    def leave_never_overlaps_or_exceeds_the_allowance(self):
        own = self.office.call("hr_list_leave_requests", employee_id=self.ids[0], limit=50)["items"]
        live = [each for each in own if each["status"] in ("pending", "approved")]
        assert all(one["last_day"] < two["first_day"] for one, two in pairwise(live))
        allowance = self.office[positions].of(self.ids[0])[0].allowance_days
        assert sum(each["working_days"] for each in live) <= allowance

    @invariant()
    def every_reporting_line_ends(self):
        managers = {each.employee_id: each.manager_id for each in self.office[positions]}
        above = set(managers)
        for _ in managers:
            above = {managers[each] for each in above} - {None}
        assert not above


TestStaffing = Staffing.TestCase
