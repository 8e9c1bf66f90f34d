from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.notes import blocks, note_pages
from servers_sim.staff import employees
from tests.sandbox import Sandbox


def nest(space, depth):
    """The ids of new pages, each under the one before."""
    ids, owner_id = [None], space.first(employees).employee_id
    for _ in range(depth):
        made = space.call(
            "notes_create_page", title="New", owner_id=owner_id, parent_page_id=ids[-1]
        )
        ids.append(made["note_page_id"])
    return ids[1:]


def test_restoring_a_page_brings_back_only_what_was_trashed_with_it():
    space = Sandbox()
    top, middle, bottom = ids = nest(space, 3)
    space.call("notes_trash_page", note_page_id=bottom)
    space.call("notes_trash_page", note_page_id=top)
    assert top in space.refusal("notes_restore_page", note_page_id=middle).message
    space.call("notes_restore_page", note_page_id=top)
    pages = space.call("notes_get_pages", note_page_ids=ids)["pages"]
    assert [each["state"] for each in pages] == ["editable", "editable", "trashed"]


def test_a_locked_subpage_keeps_its_parent_out_of_the_trash():
    space = Sandbox()
    top, _, bottom = nest(space, 3)
    space.call("notes_set_locked", note_page_id=bottom, locked=True)
    assert bottom in space.refusal("notes_trash_page", note_page_id=top).message


def test_a_todo_on_a_locked_page_cannot_be_ticked_even_by_way_of_another_page():
    space = Sandbox()
    locked = space.first(note_pages, lambda each: each.state == "locked").note_page_id
    tick = {"block_id": space[blocks].of(locked)[-1].block_id, "done": True}
    assert space.refusal("notes_set_todo_done", note_page_id=locked, **tick).status == 409
    assert (
        space.refusal("notes_set_todo_done", note_page_id=nest(space, 1)[0], **tick).status == 422
    )
    space.call("notes_set_locked", note_page_id=locked, locked=False)
    assert space.call("notes_set_todo_done", note_page_id=locked, **tick)["done"] is True


FAMILY = st.sampled_from([0, 1, 4, 5, 6, 16, 17])


class Organising(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_workspace(self, seed):
        self.space = Sandbox(seed)
        self.ids = [each.note_page_id for each in self.space[note_pages]]

    @rule(at=FAMILY, under=FAMILY)
    def move(self, at, under):
        self.space.attempt(
            "notes_move_page", note_page_id=self.ids[at], parent_page_id=self.ids[under]
        )

    @rule(at=FAMILY, locked=st.booleans())
    def lock(self, at, locked):
        self.space.attempt("notes_set_locked", note_page_id=self.ids[at], locked=locked)

    @rule(tool=st.sampled_from(["notes_trash_page", "notes_restore_page"]), at=FAMILY)
    def trash_or_restore(self, tool, at):
        locked = [each for each in self.space[note_pages] if each.state == "locked"]
        self.space.attempt(tool, note_page_id=self.ids[at])
        assert [each for each in self.space[note_pages] if each.state == "locked"] == locked

    @invariant()
    def pages_form_a_tree_with_nothing_alive_under_the_trash(self):
        pages = {each.note_page_id: each for each in self.space[note_pages]}
        for page in pages.values():
            line = [page.note_page_id]
            while above := pages[line[-1]].parent_page_id:
                assert above not in line
                assert page.state == "trashed" or pages[above].state != "trashed"
                line.append(above)
            assert (page.trashed_with in line) == (page.state == "trashed")


TestOrganising = Organising.TestCase
