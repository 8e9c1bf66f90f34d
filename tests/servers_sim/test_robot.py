"""The robot's goals run on the clock, and its job needs its camera.

COMPLEXMCP_SEEDS=100 makes the oracle's test thorough.
"""

import asyncio
import json
import os
import re
from itertools import pairwise

import pytest

import complexmcp as cm
from complexmcp.authoring import ToolError, World
from complexmcp.world.tables import InitialState
from servers_sim.erp import Erp, products
from servers_sim.robot.floor import (
    Carton,
    Obstacle,
    cartons,
    lay_out,
    obstacles,
    waypoints,
)
from servers_sim.robot.goals import ROBOT_ID, Robot, robots
from servers_sim.robot.policy import Driver
from servers_sim.robot.server import RobotServer
from servers_sim.warehouse import Warehouse
from tests.agents import agent_of

SEEDS = range(int(os.environ.get("COMPLEXMCP_SEEDS", "2")))
FAULTS = [{"kind": "grasp_slip", "rate": 0.2}, {"kind": "blocked_aisle", "rate": 0.15}]
DOCKS = [("charger", "charger"), ("inbound-1", "inbound"), ("outbound-1", "outbound")]


def scenario(level, *faults):
    return {"tasks": [{"job": "robot-shift", "level": level}], "faults": list(faults)}


def play_varied(given, seed, **methods):
    """Play the policy with some methods replaced, against the budget of the unchanged one."""
    cm.make_task(given, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        for name, method in methods.items():
            patch.setattr(Driver, name, method)
        return cm.run(given, agent="oracle", seed=seed)


def make_robot(battery=50.0):
    """Return a robot at A-front, where a leg of aisle A takes 8 s and 4% of the battery."""
    world = World(InitialState(0))
    for point in lay_out(world.seeded.rng("floor"), ["audio"], DOCKS):
        world[waypoints].insert(point)
    world[robots].insert(
        Robot(robot_id=ROBOT_ID, percent_per_m=1, at="A-front", battery_percent=battery)
    )
    return RobotServer(world)


def add_carton(robot, at, slot, *, product=0, is_damaged=False):
    product_id = list(robot[products])[product].product_id
    point = robot[waypoints].get(at)
    carton = Carton(
        carton_id=f"CTN-{at}-{slot}",
        product_id=product_id,
        units=3,
        is_damaged=is_damaged,
        is_in_stock=point.kind == "bay",
        zone=point.zone,
        at=at,
        slot=slot,
    )
    robot[cartons].insert(carton)
    return product_id


def block(robot, kind, until_s=None):
    between = "A1", "A2"
    robot[obstacles].insert(Obstacle(obstacle_id="O", kind=kind, between=between, until_s=until_s))


def report_at(robot, goal, now_s):
    robot.world.time.now_s = now_s
    return robot.robot_get_feedback(goal.goal_id)


def finish(robot, goal):
    for seconds in robot.robot_get_result(goal.goal_id):
        robot.world.time.now_s += seconds
    return robot.robot_get_feedback(goal.goal_id)


def look(robot):
    return robot.robot_get_image().image.facts


def test_a_drive_is_accepted_then_executes_on_the_clock_and_succeeds():
    robot = make_robot()
    goal = robot.robot_navigate("A3")
    reports = [goal, report_at(robot, goal, 1 + 10), report_at(robot, goal, 1 + 24)]
    assert [
        (it.status, it.last_waypoint, it.distance_remaining_m, it.battery_percent) for it in reports
    ] == [("accepted", "A-front", 12, 50), ("executing", "A1", 7, 45), ("succeeded", "A3", 0, 38)]


def test_a_canceled_drive_stops_at_the_next_waypoint_and_uses_only_that_much_charge():
    robot = make_robot()
    goal = robot.robot_navigate("A3")
    report_at(robot, goal, 1 + 10)
    assert robot.robot_cancel_goal(goal.goal_id).status == "canceling"
    result = finish(robot, goal)
    assert (result.status, result.last_waypoint, result.battery_percent) == ("canceled", "A2", 42)
    assert robot.now_s == 1 + 16
    assert robot.robot_navigate("A3").distance_remaining_m == 4


def test_a_drive_that_is_canceled_before_it_executes_goes_nowhere():
    robot = make_robot()
    result = robot.robot_cancel_goal(robot.robot_navigate("A3").goal_id)
    assert (result.status, result.last_waypoint) == ("canceled", "A-front")
    assert robot.robot_navigate("A1").battery_percent == 50


def test_a_canceled_charge_keeps_what_it_has_gained():
    robot = make_robot()
    before = finish(robot, robot.robot_navigate("charger")).battery_percent
    goal = robot.robot_charge()
    report_at(robot, goal, robot.now_s + 1 + 25)
    assert robot.robot_cancel_goal(goal.goal_id).battery_percent == before + 25 * 0.4
    assert finish(robot, robot.robot_charge()).battery_percent == 100


def test_goals_and_cancels_that_cannot_be_met_are_rejected():
    robot = make_robot()
    with pytest.raises(ToolError, match="does not face a bay"):
        robot.robot_pick(1)
    with pytest.raises(ToolError, match="not at the charger"):
        robot.robot_charge()
    with pytest.raises(ToolError, match="None of the waypoints has the id 'Z9'"):
        robot.robot_navigate("Z9")
    drive = robot.robot_navigate("A1")
    with pytest.raises(ToolError, match="is still accepted"):
        robot.robot_navigate("A2")
    finish(robot, drive)
    with pytest.raises(ToolError, match="has ended as succeeded"):
        robot.robot_cancel_goal(drive.goal_id)
    with pytest.raises(ToolError, match="must finish its motion"):
        robot.robot_cancel_goal(robot.robot_pick(1).goal_id)


def test_a_drive_is_aborted_where_the_battery_runs_out():
    robot = make_robot(battery=9)
    result = finish(robot, robot.robot_navigate("A3"))
    assert (result.status, result.last_waypoint, result.battery_percent) == ("aborted", "A2", 1)
    assert finish(robot, robot.robot_navigate("charger")).last_waypoint == "A2"


def test_a_drive_is_aborted_in_front_of_an_obstacle_and_via_goes_round_it():
    robot = make_robot(battery=100)
    block(robot, "pallet")
    result = finish(robot, robot.robot_navigate("A3"))
    assert (result.status, result.last_waypoint) == ("aborted", "A1")
    assert look(robot)["obstacle"] == "pallet"
    assert finish(robot, robot.robot_navigate("A3", via=("B1", "B-back"))).status == "succeeded"


def test_an_obstacle_that_leaves_before_the_robot_comes_does_not_stop_it():
    robot = make_robot()
    block(robot, "worker", until_s=8)
    assert finish(robot, robot.robot_navigate("A3")).status == "succeeded"


def test_every_waypoint_can_be_reached_whichever_leg_is_blocked():
    floor = make_robot().floor
    for point in floor.points.values():
        for other in point.neighbours:
            detour = floor.plan([point.name, other], avoiding=(point.name, other))
            assert len(detour) > 2
            assert floor.measure_m(detour) <= floor.perimeter_m
            assert all(b in floor.points[a].neighbours for a, b in pairwise(detour))


def test_the_camera_shows_only_the_bay_ahead_and_nothing_while_the_arm_moves():
    robot = make_robot()
    here = add_carton(robot, "A1", 2)
    add_carton(robot, "A2", 3, product=1)
    finish(robot, robot.robot_navigate("A1"))
    assert [it["slot"] for it in look(robot)["slots"] if it["carton"]] == [2]
    goal = robot.robot_pick(2)
    assert look(robot) == {}
    finish(robot, goal)
    assert look(robot)["gripper"]["product_id"] == here


def test_the_erp_and_the_warehouse_see_what_the_robot_moves():
    robot = make_robot(battery=100)
    erp, key = Erp(robot.world), add_carton(robot, "A1", 2)
    before = erp.get_stock(key).available

    def carry(source, target):
        for waypoint, move in ((source, robot.robot_pick), (target, robot.robot_place)):
            finish(robot, robot.robot_navigate(waypoint))
            finish(robot, move(2))
        return erp.get_stock(key).available - before

    assert carry("A1", "A2") == 0
    assert carry("A2", "outbound-1") == -3
    assert Warehouse(robot.world).list_picks(key).items[-1].quantity == 3
    assert carry("outbound-1", "A1") == 0


def test_a_carton_stays_in_the_gripper_if_its_slot_is_taken():
    robot = make_robot()
    held = add_carton(robot, "A1", 1)
    add_carton(robot, "A1", 2, product=1)
    finish(robot, robot.robot_navigate("A1"))
    for move, slot in ((robot.robot_pick, 1), (robot.robot_pick, 2), (robot.robot_place, 2)):
        finish(robot, move(slot))
        assert look(robot)["gripper"]["product_id"] == held


def test_only_the_pictures_differ_between_floors_with_other_goods_obstacles_and_grasps():
    def play(kind, product, is_damaged, will_slip):
        robot = make_robot()
        add_carton(robot, "A1", 1, product=product, is_damaged=is_damaged)
        block(robot, kind)
        robot[robots].update(ROBOT_ID, will_slip=will_slip)
        replies, pictures = [robot.robot_get_map()], []
        for send, target in [
            (robot.robot_navigate, "A1"),
            (robot.robot_pick, 1),
            (robot.robot_navigate, "A3"),
        ]:
            goal = send(target)
            replies += [goal, finish(robot, goal), robot.robot_get_status()]
            pictures.append(robot.robot_get_image().image.shapes)
        return replies, pictures

    usual = {"kind": "worker", "product": 0, "is_damaged": False, "will_slip": False}
    replies, pictures = play(**usual)
    for change in ({"kind": "spill"}, {"product": 1}, {"is_damaged": True}, {"will_slip": True}):
        other_replies, other_pictures = play(**usual | change)
        assert other_replies == replies
        assert other_pictures != pictures


@pytest.mark.parametrize("faults", [[], FAULTS], ids=["calm", "faults"])
@pytest.mark.parametrize("level", [1, 2, 3, 6])
def test_the_oracle_succeeds_and_has_to_charge_in_a_long_shift(level, faults):
    for seed in SEEDS:
        episode = cm.run(scenario(level, *faults), agent="oracle", seed=seed)
        assert episode.metrics.success
        assert level < 6 or "robot_charge" in [call.tool for call in episode.calls]


def test_the_oracle_survives_a_slip_and_an_obstacle_on_every_other_goal():
    rules = [{"kind": it["kind"], "calls": [1, 3, 5, 7]} for it in FAULTS]
    for seed in SEEDS:
        episode = cm.run(scenario(2, *rules), agent="oracle", seed=seed)
        assert episode.metrics.success
        assert {"grasp_slip", "blocked_aisle"} <= {call.fault for call in episode.calls}


def test_an_agent_that_reads_every_text_but_does_not_look_is_right_only_by_chance():
    class Blind(cm.AgentUnderTest):
        async def solve_task(self, task):
            async def call(tool, **arguments):
                reply = (await self.tools.call(tool, arguments)).data
                if "goal_id" in reply:
                    await self.tools.call("robot_get_result", {"goal_id": reply["goal_id"]})
                return reply

            points = (await call("robot_get_map"))["waypoints"]
            order = await call("erp_get_order", order_id=re.search(r"ORD-\d+", task)[0])
            for slot, line in enumerate(order["lines"], 1):
                product = await call("erp_get_product", product_id=line["product_id"])
                bay = next(it for it in points if it["category"] == product["category"])
                await call("robot_navigate", waypoint=bay["name"])
                frame = await self.tools.call("robot_get_image", {})
                assert not re.search("PRD|slot|damaged", frame.text + json.dumps(frame.data))
                await call("robot_pick", slot=1)
                await call("robot_navigate", waypoint="outbound-1")
                await call("robot_place", slot=slot)
            return cm.TaskSolution()

    episodes = [cm.run(scenario(2), agent=Blind, seed=seed) for seed in range(6)]
    assert [(each.error, each.metrics.success) for each in episodes] == [(None, False)] * 6


@pytest.mark.parametrize(
    ("kind", "tool"), [("grasp_slip", "robot_pick"), ("blocked_aisle", "robot_navigate")]
)
def test_repeating_a_calm_run_fails_under_a_fault_and_shrinking_finds_that_fault(kind, tool):
    steps = cm.make_task(scenario(1)).golden_path

    async def repeat(tools):
        for step in steps:
            await tools.call(step.tool, step.arguments)

    agent = agent_of(repeat)
    assert cm.run(scenario(1), agent=agent).metrics.success
    last = sum(step.tool == tool for step in steps)
    faults = {"kind": "slow", "rate": 0.3, "delay_s": 1}, {"kind": kind, "calls": [last]}
    episode = cm.run(scenario(1, *faults), agent=agent)
    assert [each.kind for each in cm.shrink(episode, agent=agent).faults] == [kind]


def test_a_driver_that_never_charges_is_stranded_in_a_long_shift():
    async def go_without_charging(self, waypoint):
        while self.at != waypoint:
            await self.drive(waypoint)

    episode = play_varied(scenario(6), 0, go=go_without_charging)
    assert not episode.metrics.success
    assert any("battery is too low" in call.text for call in episode.calls)


def test_another_way_of_driving_passes_even_if_it_moves_a_wrong_carton_and_brings_it_back():
    pick = Driver.pick

    async def pick_after_a_mistake(self, bay, slot):
        wrong = next(at for at, carton in self.seen[bay].items() if carton and at != slot)
        await pick(self, bay, wrong)
        await self.place("outbound-1", 6)
        self.seen["outbound-1"] = {}
        await pick(self, "outbound-1", 6)
        await self.place(bay, wrong)
        await self.go("B-back")
        return await pick(self, bay, slot)

    for seed in range(2):
        episode = play_varied(scenario(1), seed, pick=pick_after_a_mistake)
        assert episode.metrics.success
        assert episode.metrics.score < 1


def test_a_drive_goes_on_while_the_agent_does_other_things_and_a_wait_hears_of_a_cancel():
    statuses = []

    async def solve(tools):
        stops = {"waypoint": "C-back", "via": ["A-back"]}
        goal = {"goal_id": (await tools.call("robot_navigate", stops)).data["goal_id"]}
        result = asyncio.create_task(tools.call("robot_get_result", goal))
        await asyncio.sleep(10)
        statuses.append((await tools.call("robot_get_feedback", goal)).data["status"])
        await tools.call("robot_cancel_goal", goal)
        statuses.append((await result).data["status"])

    episode = cm.run(scenario(1), agent=agent_of(solve))
    assert statuses == ["executing", "canceled"]
    assert episode.metrics.sim_time_s < 10 + 12 + 5 + 3  # The longest leg, and a check's delay.


def test_a_sweep_of_the_scenario_is_stored_and_replayed(tmp_path):
    results = cm.sweep("robot", agents=["oracle"], seeds=[0, 1], out=tmp_path, workers=0)
    stored = cm.load(tmp_path).episode(seed=1)
    assert results.df["success"].all(skipna=False)
    assert cm.replay(stored).digest == stored.digest
