name: gui
description: Jobs in a back-office application, which is seen in screenshots and has faults of its own.
tasks:
  - {job: gui-outage, level: 1}
  - {job: gui-tickets, level: 1}
  - {job: gui-outage, level: 3}
  - {job: gui-tickets, level: 3}
  - {job: gui-outage, level: 7}
  - {job: gui-tickets, level: 7}
think_s: 3
faults:
  - {kind: gui_slow_load, rate: 0.05}
  - {kind: gui_pop_up, rate: 0.04}
  - {kind: gui_layout_shift, rate: 0.04}
  - {kind: gui_session_expiry, rate: 0.02}
  - {kind: gui_double_submit, rate: 0.3}
limits: {turns: 1000, wall_s: 7200}
