name: robot
description: A warehouse robot is driven by its camera, while grasps slip and aisles get blocked.
tasks:
  - {job: robot-shift, level: 1}
  - {job: robot-shift, level: 2}
  - {job: robot-shift, level: 3}
  - {job: robot-shift, level: 6}
faults:
  - {kind: grasp_slip, rate: 0.2}
  - {kind: blocked_aisle, rate: 0.15}
limits: {turns: 1000, wall_s: 7200}
