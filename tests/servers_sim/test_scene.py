from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.scene import cameras, materials, scene_objects, scenes
from tests.sandbox import Sandbox


def start(studio, quality="draft"):
    camera = studio.first(cameras)
    view = {"scene_id": camera.scene_id, "camera_id": camera.camera_id}
    return {"render_id": studio.call("scene_start_render", **view, quality=quality)["render_id"]}


def repaint(studio):
    part = studio.first(scene_objects, lambda each: not each.locked)
    other = studio.first(materials, lambda each: each.material_id != part.material_id)
    where = {"scene_id": part.scene_id, "scene_object_id": part.scene_object_id}
    studio.call("scene_assign_material", **where, material_id=other.material_id)


def test_polling_gives_nulls_until_waiting_has_taken_the_rest_of_the_render():
    studio = Sandbox()
    job = start(studio)
    studio.world.time.now_s += 60
    early = studio.call("scene_poll_render", **job)
    result = studio.call("scene_wait_for_render", **job)

    assert early == result | {"status": "rendering", "image_file": None, "render_seconds": None}
    assert studio.world.time.now_s == result["render_seconds"] > 60
    assert studio.call("scene_poll_render", **job) == result
    assert "ready_at_s" not in result


def test_when_a_render_starts_changes_neither_its_result_nor_the_graded_state():
    prompt, late = Sandbox(), Sandbox()
    late.world.time.now_s = 0.1 + 0.2
    first, second = (each.call("scene_wait_for_render", **start(each)) for each in (prompt, late))
    assert first == second
    assert prompt.world.changes_since(0) == late.world.changes_since(0)


def test_an_edit_shows_only_in_renders_that_start_after_it():
    untouched, edited = Sandbox(), Sandbox()
    original = untouched.call("scene_wait_for_render", **start(untouched))["image_file"]
    before = start(edited)
    repaint(edited)
    after = start(edited)
    assert edited.call("scene_wait_for_render", **before)["image_file"] == original
    assert edited.call("scene_wait_for_render", **after)["image_file"] != original


def test_a_cancelled_render_has_no_image_and_keeps_nobody_waiting():
    studio = Sandbox()
    job = start(studio)
    studio.call("scene_cancel_render", **job)
    result = studio.call("scene_wait_for_render", **job)
    assert (result["status"], result["image_file"]) == ("cancelled", None)
    assert studio.world.time.now_s == 0


class Modelling(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_scene(self, seed):
        self.studio = Sandbox(seed)
        self.scene = self.studio.first(scenes)
        self.here = {"scene_id": self.scene.scene_id}
        self.ended = {}

    def objects(self):
        return self.studio[scene_objects].of(self.scene.scene_id)

    def jobs(self):
        return self.studio.call("scene_list_renders", **self.here, limit=50)["items"]

    @rule(names=st.lists(st.sampled_from("abcdefgh"), max_size=8))
    def add(self, names):
        ring = {"shape": "torus", "material_id": self.studio.first(materials).material_id}
        for name in names:
            self.studio.attempt("scene_add_object", **self.here, **ring, name=name)

    @rule(at=st.integers(-1, 0))
    def remove(self, at):
        key = self.objects()[at].scene_object_id
        self.studio.attempt("scene_remove_object", **self.here, scene_object_id=key)

    @rule(quality=st.sampled_from(["draft", "final"]))
    def render(self, quality):
        start(self.studio, quality)

    @rule(tool=st.sampled_from(["scene_cancel_render", "scene_wait_for_render"]))
    def end(self, tool):
        self.studio.attempt(tool, render_id=self.jobs()[-1]["render_id"])
        assert self.jobs()[-1]["status"] != "rendering"

    @invariant()
    def the_budget_holds_names_differ_and_the_backdrop_stays(self):
        names = [each.name for each in self.objects()]
        assert sum(each.faces for each in self.objects()) <= self.scene.face_budget
        assert len({*names}) == len(names)
        assert "Backdrop" in names

    @invariant()
    def a_render_ends_only_once(self):
        ended = {j["render_id"]: j["status"] for j in self.jobs() if j["status"] != "rendering"}
        assert self.ended.items() <= ended.items()
        self.ended = ended


TestModelling = Modelling.TestCase
