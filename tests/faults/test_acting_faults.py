"""A fault of a catalogue that changes the world, and a job with slack."""

import asyncio
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario
from complexmcp.authoring import job
from complexmcp.core.trace import WorldEvent
from complexmcp.experiments.hunt import _list_kinds
from complexmcp.scenario.load import from_data
from complexmcp.scenario.model import Rule
from tests.agents import agent_of

SOURCE = '''
from complexmcp.authoring import CustomFault, Record, SimServer, job, table, tool

class Lamp(Record):
    lamp_id: str
    on: bool

@table("LMP", size=1)
def lamps(row) -> Lamp:
    return Lamp(lamp_id=row.id, on=False)

def switch(world, on):
    (lamp,) = world[lamps]
    return world[lamps].update(lamp.lamp_id, on=on) if lamp.on != on else lamp

class Room(SimServer):
    """A room with one lamp."""
    name = "room"
    standalone = True

    @tool(writes=True)
    def room_switch_on(self) -> Lamp:
        """Switch the lamp on."""
        return switch(self.world, True)

    @tool
    def room_look(self) -> Lamp:
        """Look at the lamp."""
        return next(iter(self[lamps]))

async def policy(context):
    await context.call("room_switch_on")
    while not (await context.call("room_look"))["on"]:
        await context.call("room_switch_on")

@job(policy=policy, tools=["room_switch_on", "room_look"], slack=3)
def light(b):
    b.time_s = 60
    (lamp,) = b.world[lamps]
    b.case(lamp, "switch", b.expect(lamps, id=lamp.lamp_id, on=True))
    return "Switch the lamp on."

class Fuse(CustomFault, kind="fuse", recovery="retry", server="room"):
    after_s: float = 0
    spoils: bool = False
    broken: bool = False

    def on_request(self, call):
        action = (lambda world: 1 / 0) if self.broken else (lambda world: switch(world, False))
        call.act(action, after_s=self.after_s, spoils=self.spoils)
'''


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    path = Path(tmp_path_factory.mktemp("room"), "lamp_room.py")
    path.write_text(SOURCE)

    def make(*faults, level=1, **keys):
        tasks = [{"job": "light", "level": level}]
        return {"catalogues": str(path), "tasks": tasks, "faults": faults} | keys

    return make


@pytest.mark.parametrize("spoils", [False, True])
def test_an_act_is_traced_as_the_kinds_and_marks_only_a_call_at_which_it_changed_something(
    room, spoils
):
    episode = cm.run(room({"kind": "fuse", "calls": [1], "spoils": spoils}), agent="oracle")
    (event,) = [it for it in episode.events if isinstance(it, WorldEvent)]
    assert (event.actor, event.changes[0].after["on"]) == ("fuse", False)
    # The lamp is still off at the first switch, and on at the first look.
    marks = [(call.fault, call.fault_hit) for call in episode.calls]
    assert marks == [(None, False), ("fuse", spoils), (None, False), (None, False)]
    assert episode.calls[1].changes == ()
    assert episode.metrics.success
    assert cm.replay(episode).digest == episode.digest


def test_a_delayed_act_comes_that_much_later_and_shrinks_to_its_call(room):
    async def trusting(tools):
        await tools.call("room_switch_on", {})
        await asyncio.sleep(1)
        return cm.TaskSolution()

    rules = {"kind": "slow", "rate": 0.01}, {"kind": "fuse", "rate": 1, "after_s": 0.001}
    episode = cm.run(room(*rules), agent=agent_of(trusting))
    (event,) = [it for it in episode.events if isinstance(it, WorldEvent)]
    assert event.at_s == pytest.approx(episode.calls[0].ended_s + 0.001)
    rules = rules[0], {"kind": "fuse", "tools": "*_on", "calls": [1, 7], "after_s": 0.001}
    episode = cm.run(room(*rules), agent=agent_of(trusting))
    (rule,) = cm.shrink(episode, agent=agent_of(trusting)).faults
    assert (rule.kind, rule.calls) == ("fuse", (1,))


@pytest.mark.parametrize("after_s", [0, 0.001])
def test_a_bug_in_an_act_is_blamed_on_the_fault(room, after_s):
    rule = {"kind": "fuse", "calls": [1], "broken": True, "after_s": after_s}
    episode = cm.run(room(rule), agent="oracle")
    assert episode.events[-1].ended_by == "infra_error"
    assert 'fault "fuse" failed in' in episode.error


def test_a_hunt_draws_a_servers_own_kind_only_for_tasks_on_that_server(room):
    for scenario, is_drawn in ((room(), True), (room(tasks="restock"), False)):
        calm = cm.run(scenario, agent="oracle")
        assert ("fuse" in _list_kinds(resolve_scenario(scenario), calm, is_late=True)) == is_drawn


def test_a_kind_of_an_installed_catalogue_needs_no_catalogues_key(monkeypatch):
    monkeypatch.setattr(Rule, "list_installed_kinds", lambda: ["fuse"])
    assert from_data({"tasks": "restock", "faults": [{"kind": "fuse"}]}).faults[0].kind == "fuse"
    with pytest.raises(cm.ScenarioError, match='did you mean "fuse"'):
        from_data({"tasks": "restock", "faults": [{"kind": "fuze"}]})


@pytest.mark.parametrize("level", [1, 12])
def test_slack_multiplies_the_policys_calls_and_leaves_time_for_them(room, level):
    task = cm.make_task(room(level=level, think_s=20))
    assert task.job.max_calls == 3 * 2
    assert "You have 6 tool calls" in task.description
    assert task.job.time_s == 180  # Six calls of 20 to 22 s, to the next whole minute.


def test_slack_must_leave_the_policy_something_to_spare():
    with pytest.raises(ValueError, match=r"slack is from 1\.2"):
        job(policy=print, tools=[], slack=1)
