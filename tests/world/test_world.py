import pytest

from complexmcp.authoring import InitialState, Record, ToolError, table, ungraded
from complexmcp.core.trace import Change
from complexmcp.world.state import World


class Shelf(Record):
    shelf_id: str
    label: str
    version: int = ungraded(default=1)


class Book(Record):
    book_id: str
    shelf_id: str


@table("SH", size=5)
def shelves(row):
    return None if row.index == 2 else Shelf(shelf_id=row.id, label=row.distinct("abcde"))


@table("BK", size=3, per=shelves)
def books(row):
    return Book(book_id=row.id, shelf_id=row.parent(shelves).shelf_id)


@pytest.fixture
def world():
    return World(InitialState(0))


def add_shelf(world, label):
    return world[shelves].create(lambda key: Shelf(shelf_id=key, label=label), label)


def test_rows_follow_from_the_seed_alone(world):
    assert list(world[books]) == list(World(InitialState(0))[books])
    assert {*world[books]}.isdisjoint(World(InitialState(1))[books])


def test_a_gap_has_no_row_and_no_children(world):
    assert [len(world[books].of(shelf.shelf_id)) for shelf in world[shelves]] == [3] * 4
    assert len(list(world[books])) == 4 * 3


def test_distinct_gives_each_row_its_own_choice(world):
    assert len({shelf.label for shelf in world[shelves]}) == 4


def test_only_its_exact_id_finds_a_row(world):
    for book in world[books]:
        assert world[books].get(book.book_id) == book
        for wrong in (book.book_id.lower(), book.book_id[3:], book.shelf_id, ""):
            with pytest.raises(ToolError) as refused:
                world[books].get(wrong)
            assert refused.value.status == 404


def test_writes_stay_in_their_world_and_can_be_undone(world):
    before = list(world[shelves])
    world[shelves].update(before[0].shelf_id, label="x")
    world[shelves].delete(before[0].shelf_id)
    added = add_shelf(world, "y")
    assert list(world[shelves]) == [*before[1:], added]
    assert list(World(world.seeded)[shelves]) == before
    world.undo_since(0)
    assert list(world[shelves]) == before


def test_a_moved_row_belongs_to_its_new_parent(world):
    old, new, *_ = (shelf.shelf_id for shelf in world[shelves])
    world[books].update(world[books].of(old)[0].book_id, shelf_id=new)
    assert [len(world[books].of(each)) for each in (old, new)] == [2, 4]


def test_a_new_id_ignores_the_order_of_writes_and_a_duplicate_gets_another(world):
    other = World(world.seeded)
    ids = [add_shelf(world, label).shelf_id for label in "xyx"]
    assert [add_shelf(other, label).shelf_id for label in "yx"] == [ids[1], ids[0]]
    assert len({*ids}) == 3


def test_changes_leave_out_ungraded_fields_and_idle_updates(world):
    shelf = next(iter(world[shelves]))
    world[shelves].update(shelf.shelf_id, label=shelf.label)
    world[shelves].update(shelf.shelf_id, label="x", version=2)
    change = Change(shelves.name, shelf.shelf_id, {"label": shelf.label}, {"label": "x"})
    assert world.changes_since(0) == (change,)


def test_a_stop_iteration_in_a_tables_function_does_not_cut_a_scan_short():
    @table("BUG", size=3)
    def broken(row):
        return next(iter(()))

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(World(InitialState(0))[broken])


def test_an_id_past_a_tables_end_finds_no_row(world):
    last, past = map(world.seeded[shelves].id_at, (4, 5))
    assert world[shelves].find(last).shelf_id == last
    assert world[shelves].find(past) is None
