from datetime import timedelta
from itertools import combinations

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.calendar import meetings, rooms
from servers_sim.staff import employees
from tests.sandbox import Sandbox


def request(office, room=0, organiser=0, guests=()):
    """An hour on a day that has no meetings yet."""
    people = [each.employee_id for each in office[employees]]
    return {
        "room_id": list(office[rooms])[room].room_id,
        "day": str(office.world.seeded.today + timedelta(days=30)),
        "minutes": 60,
        "organiser_id": people[organiser],
        "guest_ids": [people[each] for each in guests],
    }


def book(office, starts_at, **who):
    return office.call(
        "calendar_book_meeting", title="Talk", starts_at=starts_at, **request(office, **who)
    )


def test_a_room_is_free_up_to_a_meeting_and_from_its_end():
    office = Sandbox()
    book(office, "10:00")
    free = office.call("calendar_find_free_slots", **request(office, organiser=1))["items"]
    assert [slot["starts_at"] for slot in free[:3]] == ["09:00", "11:00", "11:30"]
    assert free[-1] == {"starts_at": "17:00", "ends_at": "18:00"}


def test_a_room_cannot_be_booked_twice_until_the_first_meeting_is_cancelled():
    office = Sandbox()
    first = book(office, "10:00")["meeting_id"]
    second = {"title": "Talk", "starts_at": "10:30", **request(office, organiser=1)}
    assert first in office.refusal("calendar_book_meeting", **second).message
    office.call("calendar_cancel_meeting", meeting_id=first)
    assert office.call("calendar_book_meeting", **second)["ends_at"] == "11:30"


def test_a_guest_accepts_one_of_two_clashing_meetings_and_is_asked_again_if_it_moves():
    office = Sandbox()
    first = book(office, "10:00", guests=[2])
    second = book(office, "10:00", room=1, organiser=1, guests=[2])
    yes = {"employee_id": first["invitations"][0]["employee_id"], "response": "accepted"}
    respond = "calendar_respond_to_invitation"
    office.call(respond, meeting_id=first["meeting_id"], **yes)
    assert office.refusal(respond, meeting_id=second["meeting_id"], **yes).status == 409
    moved = office.call(
        "calendar_move_meeting", meeting_id=first["meeting_id"], day=first["day"], starts_at="14:00"
    )
    assert moved["invitations"][0]["response"] == "pending"


def test_a_meeting_must_fit_the_room_and_the_opening_hours():
    office = Sandbox()
    crowd = request(office, guests=range(1, office.first(rooms).seats + 1))
    for starts_at, wanted, cause in (("10:00", crowd, "seats"), ("23:30", request(office), "open")):
        refusal = office.refusal(
            "calendar_book_meeting", title="Talk", starts_at=starts_at, **wanted
        )
        assert cause in refusal.message


TIMES = st.sampled_from(["08:30", "09:00", "09:30", "10:00", "11:00", "17:30"])
RECENT = st.integers(-3, 0)


class Scheduling(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_office(self, seed):
        self.office = Sandbox(seed)
        self.cancelled = []

    def on_meeting(self, tool, at, **arguments):
        return self.office.attempt(
            tool, meeting_id=list(self.office[meetings])[at].meeting_id, **arguments
        )

    @rule(room=st.integers(0, 1), organiser=st.integers(0, 2), starts_at=TIMES)
    def book(self, room, organiser, starts_at):
        wanted = request(self.office, room, organiser, [(organiser + 1) % 3])
        self.office.attempt("calendar_book_meeting", title="Talk", starts_at=starts_at, **wanted)

    @rule(at=RECENT, starts_at=TIMES)
    def move(self, at, starts_at):
        self.on_meeting(
            "calendar_move_meeting", at, day=request(self.office)["day"], starts_at=starts_at
        )

    @rule(at=RECENT, guest=st.integers(0, 2))
    def invite_and_accept(self, at, guest):
        guest = {"employee_id": list(self.office[employees])[guest].employee_id}
        self.on_meeting("calendar_invite_guest", at, **guest)
        self.on_meeting("calendar_respond_to_invitation", at, response="accepted", **guest)

    @rule(at=RECENT)
    def cancel(self, at):
        if reply := self.on_meeting("calendar_cancel_meeting", at):
            self.cancelled.append(self.office[meetings].get(reply["meeting_id"]))

    @invariant()
    def no_room_and_no_person_is_in_two_meetings_at_once(self):
        booked = [each for each in self.office[meetings] if each.status == "booked"]
        for one, other in combinations(booked, 2):
            if one.day == other.day and max(one.starts_at, other.starts_at) < min(
                one.ends_at, other.ends_at
            ):
                assert not taken_by(one) & taken_by(other)

    @invariant()
    def a_cancelled_meeting_never_changes(self):
        assert all(self.office[meetings].get(each.meeting_id) == each for each in self.cancelled)


def taken_by(meeting):
    guests = [each.employee_id for each in meeting.invitations if each.response == "accepted"]
    return {meeting.room_id, meeting.organiser_id, *guests}


TestScheduling = Scheduling.TestCase
