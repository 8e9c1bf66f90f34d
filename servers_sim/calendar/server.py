"""The calendar never lets a room or a person be in two meetings at once."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.calendar import (
    Invitation,
    Meeting,
    MeetingId,
    MeetingStatus,
    Response,
    Room,
    RoomId,
    attendees,
    meetings,
    minute_of,
    rooms,
    time_at,
)
from servers_sim.notes import NotePage, NotePageId, note_pages
from servers_sim.search import search
from servers_sim.staff import EmployeeId, employees

Time = Annotated[
    str, Field(pattern=r"^([01][0-9]|2[0-3]):[03]0$"), "On the hour or half hour, such as 09:30."
]
Minutes = Annotated[int, Field(ge=30, le=480, multiple_of=30), "How long the meeting lasts."]
Guests = Annotated[
    list[str],
    Field(max_length=20),
    "The ids of the guests, such as EMP-123456, without the organiser.",
]

OPENS, CLOSES = "09:00", "18:00"
MEETING = Lifecycle[MeetingStatus](
    "meeting", change=(["booked"], "booked"), cancel=(["booked"], "cancelled")
)


class Slot(Record):
    starts_at: str
    ends_at: str


class MeetingSummary(Record):
    meeting_id: str
    title: str
    day: date


class Meetings(Record):
    meetings: tuple[Meeting, ...]


def _slot(start: int, minutes: int) -> Slot:
    return Slot(starts_at=time_at(start), ends_at=time_at(start + minutes))


def _overlap(one: Meeting | Slot, other: Meeting) -> bool:
    return one.starts_at < other.ends_at and other.starts_at < one.ends_at


def _invitations(responses: Mapping[str, Response]) -> tuple[Invitation, ...]:
    return tuple(
        Invitation(employee_id=each, response=responses[each]) for each in sorted(responses)
    )


def _responses(meeting: Meeting) -> dict[str, Response]:
    return {each.employee_id: each.response for each in meeting.invitations}


def _by_time(found: Iterable[Meeting]) -> list[Meeting]:
    return sorted(found, key=lambda each: (each.day, each.starts_at))


class Calendar(SimServer):
    """Meetings, rooms and invitations."""

    hint = "If a 409 names a meeting that is in the way, look for a free slot."

    @tool
    def list_rooms(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Room]:
        """List the meeting rooms, with their seats and the longest booking that each allows."""
        return page(self[rooms], cursor, limit)

    @tool
    def list_room_bookings(
        self, room_id: RoomId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Meeting]:
        """List the meetings that hold a room, earliest first."""
        booked = (each for each in self[meetings].of(room_id) if each.status == "booked")
        return page(_by_time(booked), cursor, limit)

    @tool
    def search_meetings(
        self,
        query: Annotated[str, "All or part of the title. Empty for every meeting."] = "",
        day: date | None = None,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[MeetingSummary]:
        """Find meetings by title or day, earliest first, cancelled ones included."""
        found = (
            MeetingSummary(meeting_id=each.meeting_id, title=each.title, day=each.day)
            for each in search(_by_time(self[meetings]), query, lambda each: each.title)
            if day in (None, each.day)
        )
        return page(found, cursor, limit)

    @tool(per_minute=40)
    def get_meeting(self, meeting_id: MeetingId) -> Meeting:
        """Get a meeting's time, room and organiser, and how each guest has responded."""
        return self[meetings].get(meeting_id)

    @tool(batch_of="calendar_get_meeting")
    def get_meetings(
        self,
        meeting_ids: Annotated[
            list[str], Field(max_length=50), "Up to 50 ids, such as MTG-123456."
        ],
    ) -> Meetings:
        """Get several meetings in one call, which spares the rate limit."""
        return Meetings(meetings=tuple(map(self[meetings].get, meeting_ids)))

    @tool
    def find_free_slots(
        self,
        room_id: RoomId,
        day: date,
        minutes: Minutes,
        organiser_id: EmployeeId,
        guest_ids: Guests,
        not_before: Time = OPENS,
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Slot]:
        """Find when a room, an organiser and the guests are all free on a day, earliest first.

        An invitation that has not been accepted leaves a person free.
        """
        people = [organiser_id, *guest_ids]
        self._check_request(room_id, day, minutes, people)
        busy = self._competing(room_id, day, people)
        starts = range(minute_of(max(not_before, OPENS)), minute_of(CLOSES) - minutes + 1, 30)
        slots = (_slot(start, minutes) for start in starts)
        free = (slot for slot in slots if not any(_overlap(slot, each) for each in busy))
        return page(free, cursor, limit)

    @tool(writes=True, read_back="calendar_list_room_bookings")
    def book_meeting(
        self,
        room_id: RoomId,
        title: Annotated[str, Field(min_length=1, max_length=120)],
        day: date,
        starts_at: Time,
        minutes: Minutes,
        organiser_id: EmployeeId,
        guest_ids: Guests,
        idempotency_key: IdempotencyKey = None,
    ) -> Meeting:
        """Book a room for a meeting, and invite the guests. Room and organiser must be free."""
        return self[meetings].create(
            lambda meeting_id: self._checked(
                Meeting(
                    meeting_id=meeting_id,
                    title=title,
                    room_id=room_id,
                    day=day,
                    starts_at=starts_at,
                    ends_at=_slot(minute_of(starts_at), minutes).ends_at,
                    status="booked",
                    organiser_id=organiser_id,
                    invitations=_invitations(dict.fromkeys(guest_ids, "pending")),
                )
            ),
            room_id,
            day.isoformat(),
            starts_at,
        )

    @tool(writes=True, read_back="calendar_get_meeting")
    def move_meeting(self, meeting_id: MeetingId, day: date, starts_at: Time) -> Meeting:
        """Move a meeting to another time in the same room. Its guests must then respond anew."""
        meeting = self._changeable(meeting_id)
        if (day, starts_at) == (meeting.day, meeting.starts_at):
            return meeting
        minutes = minute_of(meeting.ends_at) - minute_of(meeting.starts_at)
        ends_at = _slot(minute_of(starts_at), minutes).ends_at
        asked = _invitations(dict.fromkeys(_responses(meeting), "pending"))
        return self._save(
            replace(meeting, day=day, starts_at=starts_at, ends_at=ends_at, invitations=asked)
        )

    @tool(writes=True, read_back="calendar_get_meeting")
    def cancel_meeting(self, meeting_id: MeetingId) -> Meeting:
        """Cancel a meeting for good, which frees its room and its attendees."""
        status = MEETING.after("cancel", self[meetings].get(meeting_id).status)
        return self[meetings].update(meeting_id, status=status)

    @tool(writes=True, read_back="calendar_get_meeting")
    def invite_guest(self, meeting_id: MeetingId, employee_id: EmployeeId) -> Meeting:
        """Invite one more employee to a meeting, if its room has a seat left."""
        meeting = self._changeable(meeting_id)
        if employee_id in _responses(meeting):
            raise ToolError(409, f"{employee_id} has already been invited.")
        asked = _invitations({**_responses(meeting), employee_id: "pending"})
        return self._save(replace(meeting, invitations=asked))

    @tool(writes=True, read_back="calendar_get_meeting")
    def respond_to_invitation(
        self,
        meeting_id: MeetingId,
        employee_id: EmployeeId,
        response: Literal["accepted", "declined"],
    ) -> Meeting:
        """Accept or decline a meeting for a guest. Only a guest who is free then can accept."""
        meeting = self._changeable(meeting_id)
        if employee_id not in _responses(meeting):
            raise ToolError(404, "That employee has no invitation to this meeting.")
        answered = _invitations({**_responses(meeting), employee_id: response})
        return self._save(replace(meeting, invitations=answered))

    @tool(fallback_for="notes_get_page")
    def preview_agenda_page(self, note_page_id: NotePageId) -> NotePage:
        """Preview a page of the notes workspace as an agenda: its title, owner and state."""
        return self[note_pages].get(note_page_id)

    def _changeable(self, meeting_id: str) -> Meeting:
        meeting = self[meetings].get(meeting_id)
        MEETING.after("change", meeting.status)
        return meeting

    def _save(self, meeting: Meeting) -> Meeting:
        return self[meetings].update(meeting.meeting_id, **vars(self._checked(meeting)))

    def _checked(self, meeting: Meeting) -> Meeting:
        """Return the meeting, if the calendar has room for it."""
        minutes = minute_of(meeting.ends_at) - minute_of(meeting.starts_at)
        people = [meeting.organiser_id, *_responses(meeting)]
        self._check_request(meeting.room_id, meeting.day, minutes, people)
        if meeting.starts_at < OPENS or meeting.ends_at > CLOSES:
            raise ToolError(422, f"Rooms are open from {OPENS} to {CLOSES}.")
        for other in self._competing(meeting.room_id, meeting.day, attendees(meeting)):
            if other.meeting_id != meeting.meeting_id and _overlap(meeting, other):
                who = "The room" if other.room_id == meeting.room_id else "An attendee"
                raise ToolError(409, f"{who} is taken by {other.meeting_id} until {other.ends_at}.")
        return meeting

    def _check_request(self, room_id: str, day: date, minutes: int, people: list[str]) -> None:
        room = self[rooms].get(room_id)
        for employee_id in people:
            self[employees].get(employee_id)
        if people[0] in people[1:]:
            raise ToolError(422, "The organiser cannot also be a guest.")
        if day < self.today:
            raise ToolError(422, f"That day has passed: today is {self.today}.")
        if len(set(people)) > room.seats:
            raise ToolError(422, f"The {room.name} has only {room.seats} seats.")
        if minutes > (longest := room.longest_booking_minutes):
            raise ToolError(422, f"The {room.name} can be booked for {longest} minutes at most.")

    def _competing(self, room_id: str, day: date, people: list[str]) -> list[Meeting]:
        """Return that day's meetings that take up the room, or any of the people."""
        return [
            each
            for each in self[meetings]
            if (each.day, each.status) == (day, "booked")
            and (each.room_id == room_id or not set(people).isdisjoint(attendees(each)))
        ]
