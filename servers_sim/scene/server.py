"""These tools edit and render the 3D studio's scenes."""

import math
from typing import Annotated, Literal

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    IdempotencyKey,
    Lifecycle,
    Limit,
    Page,
    SimServer,
    Slow,
    ToolError,
    page,
    tool,
)
from servers_sim.scene import (
    WARM_UP_S,
    Job,
    Material,
    Quality,
    Render,
    RenderResult,
    RenderStatus,
    Scene,
    SceneDetails,
    SceneObject,
    cameras,
    image_file,
    materials,
    renders,
    scene_objects,
    scenes,
)
from servers_sim.search import search

SceneId = Annotated[str, "A scene's id, such as SCN-123456."]
SceneObjectId = Annotated[str, "A scene object's id, such as OBJ-123456."]
MaterialId = Annotated[str, "A material's id, such as MAT-123456."]
RenderId = Annotated[str, "A render's id, such as RND-123456."]
Shape = Literal["plane", "cube", "cylinder", "sphere", "torus"]

RENDER = Lifecycle[RenderStatus](
    "render", finish=(["rendering"], "done"), cancel=(["rendering"], "cancelled")
)

_FACES: dict[Shape, int] = {"plane": 1, "cube": 6, "cylinder": 34, "sphere": 512, "torus": 576}
_PASSES: dict[Quality, int] = {"draft": 1, "final": 3}


class Studio(SimServer):
    """A 3D studio: scenes of products, their objects, materials and cameras, and a render farm."""

    name = "scene"
    per_minute = 60

    @tool
    def search_scenes(
        self,
        query: Annotated[str, "All or part of the scene's name. Empty for every scene."] = "",
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Scene]:
        """Find 3D scenes by name. Each is named after the product that it shows."""
        return page(search(self[scenes], query, lambda each: each.name), cursor, limit)

    @tool
    def get_scene(self, scene_id: SceneId) -> SceneDetails:
        """Get a 3D scene's product, artist, cameras, and how many faces its objects may have."""
        scene = self[scenes].get(scene_id)
        return SceneDetails(**vars(scene), cameras=tuple(self[cameras].of(scene_id)))

    @tool
    def list_materials(self, cursor: Cursor = None, limit: Limit = 20) -> Page[Material]:
        """List the library of surface materials. More light bounces make a render slower."""
        return page(self[materials], cursor, limit)

    @tool
    def list_objects(
        self, scene_id: SceneId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[SceneObject]:
        """List the objects in a 3D scene, with the material and face count of each."""
        return page(self[scene_objects].of(scene_id), cursor, limit)

    @tool(writes=True, read_back="scene_list_objects")
    def add_object(
        self,
        scene_id: SceneId,
        name: Annotated[str, Field(min_length=1, max_length=60)],
        shape: Shape,
        material_id: MaterialId,
    ) -> SceneObject:
        """Add a primitive shape to a 3D scene, under a new name, if its face budget allows."""
        self[materials].get(material_id)
        present = self[scene_objects].of(scene_id)
        if any(each.name == name for each in present):
            raise ToolError(409, f"The scene already has an object named {name}.")
        spare = self[scenes].get(scene_id).face_budget - sum(each.faces for each in present)
        if (faces := _FACES[shape]) > spare:
            raise ToolError(409, f"A {shape} has {faces} faces, and the budget has {spare} left.")
        return self[scene_objects].create(
            lambda key: SceneObject(
                scene_object_id=key,
                scene_id=scene_id,
                name=name,
                material_id=material_id,
                faces=faces,
            ),
            scene_id,
            name,
        )

    @tool(writes=True, read_back="scene_list_objects")
    def assign_material(
        self, scene_id: SceneId, scene_object_id: SceneObjectId, material_id: MaterialId
    ) -> SceneObject:
        """Give an unlocked object another material. Renders already started keep the old one."""
        self._check_editable(scene_id, scene_object_id)
        self[materials].get(material_id)
        return self[scene_objects].update(scene_object_id, material_id=material_id)

    @tool(writes=True, read_back="scene_list_objects", risky=True)
    def remove_object(self, scene_id: SceneId, scene_object_id: SceneObjectId) -> SceneObject:
        """Delete an unlocked object from a 3D scene, for good."""
        self._check_editable(scene_id, scene_object_id)
        return self[scene_objects].delete(scene_object_id)

    @tool(writes=True, read_back="scene_list_renders", per_minute=10)
    def start_render(
        self,
        scene_id: SceneId,
        camera_id: Annotated[str, "The id of one of the scene's cameras, such as CAM-123456."],
        quality: Quality,
        idempotency_key: IdempotencyKey = None,
    ) -> Render:
        """Start rendering a scene as it now stands. It returns at once; the job takes minutes."""
        objects = self[scene_objects].of(scene_id)
        if self[cameras].get(camera_id).scene_id != scene_id:
            raise ToolError(422, f"Camera {camera_id} is not in scene {scene_id}.")
        rays = sum(o.faces * self[materials].get(o.material_id).light_bounces for o in objects)
        seconds = WARM_UP_S + _PASSES[quality] * rays // 300
        looks = [(each.scene_object_id, each.material_id) for each in objects]
        image = self.world.seeded.rng("image", camera_id, quality, looks).below(16**8)
        job = self[renders].create(
            lambda key: Job(
                render_id=key,
                scene_id=scene_id,
                camera_id=camera_id,
                quality=quality,
                image_file=image_file(image),
                render_seconds=seconds,
                ready_at_s=self.now_s + seconds,
            ),
            camera_id,
            quality,
        )
        return self._summary(job)

    @tool
    def wait_for_render(self, render_id: RenderId) -> Slow[RenderResult]:
        """Wait until a render has ended, which may take minutes, and get its image file."""
        job = self[renders].get(render_id)
        if self._status(job) == "rendering":
            yield math.ceil(job.ready_at_s - self.now_s)  # Up, so no rounding ends it early.
        return self.poll_render(render_id)

    @tool(poll_s=30, fallback_for="scene_wait_for_render")
    def poll_render(self, render_id: RenderId) -> RenderResult:
        """Check on a render without waiting. Its image file and duration are null until done."""
        job = self[renders].get(render_id)
        render = self._summary(job)
        done = render.status == "done"
        return RenderResult(
            **vars(render),
            image_file=job.image_file if done else None,
            render_seconds=job.render_seconds if done else None,
        )

    @tool
    def list_renders(
        self, scene_id: SceneId, cursor: Cursor = None, limit: Limit = 20
    ) -> Page[Render]:
        """List a scene's render jobs, whether running, done or cancelled."""
        return page(map(self._summary, self[renders].of(scene_id)), cursor, limit)

    @tool(writes=True, read_back="scene_poll_render", hint="A 409 can mean that it has ended.")
    def cancel_render(self, render_id: RenderId) -> Render:
        """Stop a render that is still running. It leaves no image."""
        RENDER.after("cancel", self._status(self[renders].get(render_id)))
        return self._summary(self[renders].update(render_id, cancelled=True))

    def _status(self, job: Job) -> RenderStatus:
        if job.cancelled:
            return "cancelled"
        return "done" if self.now_s >= job.ready_at_s else "rendering"

    def _summary(self, job: Job) -> Render:
        return Render(
            render_id=job.render_id,
            scene_id=job.scene_id,
            camera_id=job.camera_id,
            quality=job.quality,
            status=self._status(job),
        )

    def _check_editable(self, scene_id: str, scene_object_id: str) -> None:
        target = self[scene_objects].get(scene_object_id)
        if target.scene_id != scene_id:
            raise ToolError(422, f"Object {scene_object_id} is not in that scene.")
        if target.locked:
            raise ToolError(403, f"The scene's artist has locked its {target.name}.")
