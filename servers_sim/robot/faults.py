"""The robot has two faults of its own: a grasp that slips, and an aisle that gets blocked."""

from itertools import pairwise
from typing import get_args

from complexmcp.authoring import CustomFault, FaultCall, World
from servers_sim.robot.floor import (
    GRIPPER,
    MOVES_ON,
    Obstacle,
    ObstacleKind,
    find_carton,
    find_obstacle,
    obstacles,
    waypoints,
)
from servers_sim.robot.goals import ROBOT_ID, SPEED_M_PER_S, robots
from servers_sim.robot.server import RobotServer


class GraspSlip(CustomFault, kind="grasp_slip", recovery="retry", server="robot"):
    """A pick succeeds, but the carton stays in its slot."""

    def on_request(self, call: FaultCall) -> None:
        def loosen(world: World) -> None:
            server = RobotServer(world)
            is_ready = not (server.active_goal or server.robot.heading_for)
            carton = find_carton(world, server.robot.at, call.arguments["slot"])
            if is_ready and carton and not find_carton(world, GRIPPER):
                world[robots].update(ROBOT_ID, will_slip=True)

        if call.tool == "robot_pick":
            call.act(loosen, spoils=True)


class BlockedAisle(CustomFault, kind="blocked_aisle", recovery="retry", server="robot"):
    """Something gets in the way of a drive. Only one obstacle stays, so there is a way round."""

    def on_request(self, call: FaultCall) -> None:
        def block(world: World) -> None:
            server = RobotServer(world)
            stops = [*call.arguments.get("via", ()), call.arguments["waypoint"]]
            if server.active_goal or not all(map(world[waypoints].find, stops)):
                return
            route = server.plan_route(stops)
            if len(route) < 2 or any(
                find_obstacle(world, it, call.now_s) for it in pairwise(route)
            ):
                return
            has_lasting = any(each.until_s is None for each in world[obstacles])
            kind = call.rng.pick(MOVES_ON if has_lasting else get_args(ObstacleKind))
            leg = call.rng.below(len(route) - 1)
            met_s = call.now_s + server.floor.measure_m(route[: leg + 1]) / SPEED_M_PER_S
            until_s = met_s + call.rng.between(60, 110) if kind in MOVES_ON else None
            between = route[leg], route[leg + 1]
            world[obstacles].create(
                lambda key: Obstacle(obstacle_id=key, kind=kind, between=between, until_s=until_s)
            )

        if call.tool == "robot_navigate":
            call.act(block, spoils=True)
