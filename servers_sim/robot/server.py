"""The robot's server takes goals, reports on them, and books what the arm moves."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from complexmcp.authoring import IdempotencyKey, Image, Record, SimServer, Slow, ToolError, tool
from servers_sim.erp import Erp
from servers_sim.robot import camera
from servers_sim.robot.floor import (
    GRIPPER,
    SLOTS,
    Carton,
    Floor,
    Waypoint,
    cartons,
    find_carton,
    find_obstacle,
    waypoints,
)
from servers_sim.robot.goals import (
    ARM_PERCENT,
    ARM_S,
    CHARGE_PERCENT_PER_S,
    ROBOT_ID,
    SPEED_M_PER_S,
    START_S,
    Action,
    Goal,
    GoalStatus,
    Robot,
    goals,
    robots,
)
from servers_sim.warehouse import Warehouse

GoalId = Annotated[str, "A goal's id, such as GOAL-1234567."]
Slot = Annotated[int, Field(ge=SLOTS[0], le=SLOTS[-1]), "The number on the shelf below the slot."]

_CHECK_S = 5
"""How soon a wait for a result notices that its goal was canceled."""


class FloorMap(Record):
    waypoints: tuple[Waypoint, ...]
    speed_m_per_s: float
    battery_percent_per_m: float
    battery_percent_per_pick_or_place: float
    robot_at: str
    battery_percent: float


class GoalReport(Record):
    """This is a goal's status, with its feedback. For a goal that has ended, it is the result."""

    goal_id: str
    action: Action
    status: GoalStatus
    error: str | None
    last_waypoint: str
    route_remaining: tuple[str, ...]
    distance_remaining_m: float
    battery_percent: float


class RobotStatus(Record):
    last_waypoint: str
    battery_percent: float
    latest_goal: GoalReport | None


class CameraFrame(Record):
    last_waypoint: str
    image: Image


class RobotServer(SimServer):
    """A mobile warehouse robot with one arm and a camera. It works on one goal at a time."""

    name = "robot"
    standalone = True

    @tool
    def robot_get_map(self) -> FloorMap:
        """Get the floor plan, where the robot is, and what uses up its battery.

        Each bay and dock has six slots. The map does not know what is in them, or any obstacle.
        """
        status = self.robot_get_status()
        return FloorMap(
            waypoints=tuple(self[waypoints]),
            speed_m_per_s=SPEED_M_PER_S,
            battery_percent_per_m=self.robot.percent_per_m,
            battery_percent_per_pick_or_place=ARM_PERCENT,
            robot_at=status.last_waypoint,
            battery_percent=status.battery_percent,
        )

    @tool
    def robot_get_status(self) -> RobotStatus:
        """Get where the robot is, its battery's charge, and how its latest goal stands."""
        robot = self.robot
        report = self.robot_get_feedback(robot.goal_id) if robot.goal_id else None
        return RobotStatus(
            last_waypoint=report.last_waypoint if report else robot.at,
            battery_percent=report.battery_percent if report else robot.battery_percent,
            latest_goal=report,
        )

    @tool
    def robot_get_image(self) -> CameraFrame:
        """Take a picture of what is in front of the robot, with its gripper at the bottom.

        After a drive that succeeded, that is the bay or dock. Otherwise it is the way ahead.
        While a pick or a place is executing, the arm hides the view.
        """
        at, ahead, goal = self.robot.at, self.robot.heading_for, self.active_goal
        if goal and goal.action in ("pick", "place"):
            return CameraFrame(last_waypoint=at, image=camera.draw_arm())
        if goal and len(left := self._list_route_left(goal)) > 1:
            at, ahead = left[:2]
        if ahead:
            image = camera.draw_aisle(self.world, at, ahead, self.now_s)
        else:
            image = camera.draw_waypoint(self.world, self[waypoints].get(at))
        return CameraFrame(last_waypoint=at, image=image)

    @tool(writes=True, read_back="robot_get_status")
    def robot_navigate(
        self,
        waypoint: Annotated[str, "Where to go: a waypoint's name on the map, such as B2."],
        via: Annotated[
            tuple[str, ...], Field(max_length=50), "Waypoints to pass first, in order."
        ] = (),
        idempotency_key: IdempotencyKey = None,
    ) -> GoalReport:
        """Send a goal to drive to a waypoint and face its bay or dock. It returns at once.

        The planner takes the shortest route on the map, and remembers no obstacle. At one, the
        goal is aborted: people and vehicles move on within two minutes, but anything else stays,
        so go round it with `via`. If the battery runs out away from the charger, the robot is
        stranded for good.
        """
        robot = self._require_idle()
        route = self.plan_route([*via, waypoint])
        driven, error = self._find_stop(route)
        metres = self.floor.measure_m(driven)
        self._update_robot(at=driven[-1], heading_for=route[len(driven)] if error else None)
        used = metres * robot.percent_per_m
        return self._accept("navigate", route, metres / SPEED_M_PER_S, -used, error)

    @tool(writes=True, read_back="robot_get_status")
    def robot_pick(self, slot: Slot, idempotency_key: IdempotencyKey = None) -> GoalReport:
        """Send a goal to grasp the carton in a slot of the bay or dock ahead. It returns at once.

        The gripper holds one carton, and has no sensor: the goal succeeds once the arm has moved,
        even if the grasp slipped, the slot was empty or the gripper was full. The camera tells.
        """
        point = self._require_slots()
        carton = find_carton(self.world, point.name, slot)
        if carton and not self.robot.will_slip and not find_carton(self.world, GRIPPER):
            self[cartons].update(carton.carton_id, zone=GRIPPER, at=GRIPPER, slot=0)
        self._update_robot(will_slip=False)
        return self._accept("pick", (point.name,), ARM_S, -ARM_PERCENT)

    @tool(writes=True, read_back="robot_get_status")
    def robot_place(self, slot: Slot, idempotency_key: IdempotencyKey = None) -> GoalReport:
        """Send a goal to put the carton into a slot of the bay or dock ahead. It returns at once.

        The goal succeeds once the arm has moved, but if the slot is taken, the carton stays in the
        gripper. A carton is booked into stock in a bay, and out of stock on a dock, as soon as the
        goal is accepted.
        """
        point = self._require_slots()
        carton = find_carton(self.world, GRIPPER)
        if carton and not find_carton(self.world, point.name, slot):
            self._book(carton, is_in_stock=point.kind == "bay")
            self[cartons].update(carton.carton_id, zone=point.zone, at=point.name, slot=slot)
        return self._accept("place", (point.name,), ARM_S, -ARM_PERCENT)

    @tool(writes=True, read_back="robot_get_status")
    def robot_charge(self, idempotency_key: IdempotencyKey = None) -> GoalReport:
        """Send a goal to charge the battery fully, at the charger. It returns at once.

        From empty, it takes about four minutes.
        """
        robot = self._require_idle()
        if self[waypoints].get(robot.at).kind != "charger":
            raise ToolError(409, "Goal rejected: the robot is not at the charger.")
        missing = 100 - robot.battery_percent
        return self._accept("charge", (robot.at,), missing / CHARGE_PERCENT_PER_S, missing)

    @tool
    def robot_get_feedback(self, goal_id: GoalId) -> GoalReport:
        """Get a goal's status and progress now, without waiting.

        A goal is accepted, then executing, and ends as succeeded, aborted or canceled.
        """
        goal, now_s = self[goals].get(goal_id), self.now_s
        status, left = goal.status_at(now_s), self._list_route_left(goal)
        left_m = self.floor.measure_m(goal.route) - goal.worked_s(now_s) * SPEED_M_PER_S
        return GoalReport(
            goal_id=goal_id,
            action=goal.action,
            status=status,
            error=goal.error if status == "aborted" else None,
            last_waypoint=left[0],
            route_remaining=left[1:],
            distance_remaining_m=round(max(0.0, left_m), 1),
            battery_percent=round(goal.battery_at(now_s), 1),
        )

    @tool
    def robot_get_result(
        self,
        goal_id: GoalId,
        timeout_s: Annotated[float, Field(ge=0, le=600), "The longest to wait."] = 300,
    ) -> Slow[GoalReport]:
        """Wait for a goal to end, and get its result. At the timeout, get its feedback instead."""
        until_s = self.now_s + timeout_s
        while (left_s := min(until_s, self[goals].get(goal_id).ends_s) - self.now_s) > 0:
            yield min(max(left_s, 0.001), _CHECK_S)
        return self.robot_get_feedback(goal_id)

    @tool(writes=True, read_back="robot_get_feedback")
    def robot_cancel_goal(self, goal_id: GoalId) -> GoalReport:
        """Cancel a drive or a charge. A drive is canceling until it stops at the next waypoint.

        A pick or a place cannot be canceled.
        """
        goal, now_s = self[goals].get(goal_id), self.now_s
        if goal.outcome == "canceled":
            return self.robot_get_feedback(goal_id)
        if now_s >= goal.ends_s:
            raise ToolError(409, f"Cancel rejected: the goal has ended as {goal.outcome}.")
        if goal.action in ("pick", "place"):
            raise ToolError(409, "Cancel rejected: the arm must finish its motion.")
        ends_s = now_s
        if goal.action == "navigate":
            stop = len(goal.route) - len(self._list_route_left(goal)) + (now_s > goal.starts_s)
            if stop:
                ends_s = (
                    goal.starts_s + self.floor.measure_m(goal.route[: stop + 1]) / SPEED_M_PER_S
                )
            ahead = next(iter(goal.route[stop + 1 :]), None)
            self._update_robot(at=goal.route[stop], heading_for=ahead)
        battery = goal.battery_at(ends_s)
        self._update_robot(battery_percent=battery)
        self[goals].update(goal_id, outcome="canceled", ends_s=ends_s, battery_to=battery)
        return self.robot_get_feedback(goal_id)

    @property
    def robot(self) -> Robot:
        if robot := self[robots].find(ROBOT_ID):
            return robot
        raise ToolError(404, "No robot is at work in this task.")

    @property
    def floor(self) -> Floor:
        return Floor(self[waypoints])

    @property
    def active_goal(self) -> Goal | None:
        goal = self[goals].find(self.robot.goal_id or "")
        return goal if goal and self.now_s < goal.ends_s else None

    def plan_route(self, stops: Sequence[str]) -> tuple[str, ...]:
        """Return the planner's route from the robot through the stops, or raise a 404."""
        return self.floor.plan([self.robot.at, *(self[waypoints].get(it).name for it in stops)])

    def _find_stop(self, route: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
        """Return the part of a route that the robot will drive, and why it goes no further."""
        floor, robot = self.floor, self.robot
        for count, (here, ahead) in enumerate(pairwise(route), 1):
            there_s = self.now_s + START_S + floor.measure_m(route[:count]) / SPEED_M_PER_S
            if find_obstacle(self.world, (here, ahead), there_s):
                return route[:count], f"The way from {here} to {ahead} is blocked."
            needed = floor.measure_m(route[: count + 1]) * robot.percent_per_m
            if round(needed - robot.battery_percent, 6) > 0:
                return route[:count], f"The battery is too low to reach {ahead}."
        return route, None

    def _list_route_left(self, goal: Goal) -> tuple[str, ...]:
        """Return a goal's route from the last waypoint that the robot has reached."""
        floor, route = self.floor, goal.route
        driven_m = goal.worked_s(self.now_s) * SPEED_M_PER_S
        passed = sum(floor.measure_m(route[: at + 1]) <= driven_m for at in range(1, len(route)))
        return route[passed:]

    def _require_idle(self) -> Robot:
        if goal := self.active_goal:
            problem = f"Goal rejected: {goal.goal_id} is still {goal.status_at(self.now_s)}."
            raise ToolError(409, problem, advice="Wait for its result, or cancel it.")
        return self.robot

    def _require_slots(self) -> Waypoint:
        robot = self._require_idle()
        point = self[waypoints].get(robot.at)
        if robot.heading_for or not point.has_slots:
            problem = "Goal rejected: the robot does not face a bay or a dock."
            raise ToolError(409, problem, advice="Navigate to one, even if the robot is beside it.")
        if robot.battery_percent < ARM_PERCENT:
            raise ToolError(409, "Goal rejected: the battery is too low to move the arm.")
        return point

    def _accept(
        self,
        action: Action,
        route: tuple[str, ...],
        takes_s: float,
        battery_change: float,
        error: str | None = None,
    ) -> GoalReport:
        battery, starts_s = self.robot.battery_percent, self.now_s + START_S
        goal = self[goals].create(
            lambda key: Goal(
                goal_id=key,
                action=action,
                route=route,
                outcome="aborted" if error else "succeeded",
                error=error,
                starts_s=starts_s,
                ends_s=starts_s + takes_s,
                battery_from=battery,
                battery_to=max(0.0, battery + battery_change),
            )
        )
        self._update_robot(goal_id=goal.goal_id, battery_percent=goal.battery_to)
        return self.robot_get_feedback(goal.goal_id)

    def _update_robot(self, **fields: object) -> None:
        self[robots].update(ROBOT_ID, **fields)

    def _book(self, carton: Carton, *, is_in_stock: bool) -> None:
        """Have the ERP receive a carton, or the warehouse deduct it, if it is not so booked."""
        if is_in_stock and not carton.is_in_stock:
            Erp(self.world).receive_stock(carton.product_id, carton.units)
        elif carton.is_in_stock and not is_in_stock:
            # The robot has done the picking, so the warehouse's own time for it is skipped.
            list(Warehouse(self.world).deduct_stock(carton.product_id, carton.units))
        self[cartons].update(carton.carton_id, is_in_stock=is_in_stock)
