"""These tables and facts are the application's own. All else that it shows is the ERP's."""

from complexmcp.authoring import InitialState, Record, Row, World, table
from servers_sim.staff import Employee, employees


class Screen(Record):
    """A screen holds what the one open window shows, and what a fault has in store for it."""

    screen_id: str
    page: str = "home"
    subject: str = ""
    """The id of the record that the page is about."""
    first_row: int = 0
    entries: tuple[tuple[str, str], ...] = ()
    """What has been entered in the page's fields, by their labels."""
    focus: str = ""
    is_selected: bool = False
    """Whether the focused field's text is selected, so that typing replaces it."""
    is_menu_open: bool = False
    dialog: str = ""
    error: str = ""
    notices: tuple[str, ...] = ()
    pop_up: int | None = None
    has_banner: bool = False
    is_signed_out: bool = False
    loaded_at_s: float = 0
    next_load_s: float = 0
    submits_twice: bool = False


class Message(Record):
    """A message is a colleague's request in the application's inbox. No API shows these."""

    message_id: str
    sender: str
    text: str
    status: str


@table("SCR", size=1)
def screens(row: Row) -> Screen:
    return Screen(screen_id=row.id)


@table("INB", size=0)
def inbox(row: Row) -> Message | None:
    return None


def get_screen(world: World) -> Screen:
    return next(iter(world[screens]))


def get_staff_code(seeded: InitialState) -> str:
    return str(seeded.rng("staff code").between(1000, 9999))


def get_account_manager(world: World, customer_id: str) -> Employee:
    team = [each for each in world[employees] if each.team == "support"]
    return world.seeded.rng("account manager", customer_id).pick(team)
