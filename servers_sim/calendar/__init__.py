"""These tables hold rooms and their meetings. Times are HH:MM, so they sort as text."""

import itertools
from datetime import date, timedelta
from typing import Annotated, Literal

from complexmcp.authoring import Record, Row, table
from servers_sim.staff import employees

RoomId = Annotated[str, "A room's id, such as ROOM-123456."]
MeetingId = Annotated[str, "A meeting's id, such as MTG-123456."]
MeetingStatus = Literal["booked", "cancelled"]
Response = Literal["pending", "accepted", "declined"]

_ROOMS = ("Atrium", "Boathouse", "Conservatory", "Library", "Loft", "Observatory", "Workshop")
_TOPICS = ("Budget", "Hiring", "Launch", "Pricing", "Roadmap", "Security", "Supplier", "Website")
_TITLES = tuple(
    map(" ".join, itertools.product(_TOPICS, ("briefing", "kickoff", "review", "sync")))
)


class Room(Record):
    room_id: str
    name: str
    seats: int
    longest_booking_minutes: int


class Invitation(Record):
    employee_id: str
    response: Response


class Meeting(Record):
    meeting_id: str
    title: str
    room_id: str
    day: date
    starts_at: str
    ends_at: str
    status: MeetingStatus
    organiser_id: str
    invitations: tuple[Invitation, ...]

    @property
    def is_void(self) -> bool:
        return self.status == "cancelled"


def minute_of(time: str) -> int:
    return int(time[:2]) * 60 + int(time[3:])


def time_at(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def attendees(meeting: Meeting) -> list[str]:
    """Return the people whom a meeting keeps busy: its organiser, and guests who have accepted."""
    accepted = (each.employee_id for each in meeting.invitations if each.response == "accepted")
    return [meeting.organiser_id, *accepted]


@table("ROOM", size=4)
def rooms(row: Row) -> Room:
    return Room(
        room_id=row.id,
        name=row.distinct(_ROOMS),
        seats=row.between(5, 14),
        longest_booking_minutes=row.pick((90, 120, 180, 240)),
    )


@table("MTG", size=6, per=rooms)
def meetings(row: Row) -> Meeting:
    """Build a meeting.

    Each has half a working day to itself, and each room its own regulars, so nothing clashes.
    """
    room = row.index // 6
    regulars = row.sample(range(room, employees.size, rooms.size), row.between(3, 4))
    organiser_id, *guest_ids = (row.other_id(employees, index) for index in regulars)
    coming = (row.seeded.today + timedelta(days=ahead) for ahead in range(1, 6))
    start = minute_of(("09:00", "13:00")[row.position % 2]) + 30 * row.below(5)
    responses: tuple[Response, ...] = ("pending", "accepted", "accepted", "declined")
    return Meeting(
        meeting_id=row.id,
        title=row.distinct(_TITLES),
        room_id=row.other_id(rooms, room),
        day=[day for day in coming if day.weekday() < 5][row.position // 2],
        starts_at=time_at(start),
        ends_at=time_at(start + row.pick((30, 60, 90))),
        status="booked",
        organiser_id=organiser_id,
        invitations=tuple(
            Invitation(employee_id=each, response=row.pick(responses)) for each in sorted(guest_ids)
        ),
    )
