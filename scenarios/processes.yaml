description: No faults. Each seed has a new BPMN process to carry out, of one of four sizes.
tasks:
  - {process: {activities: 8, depth: 2}}
  - {process: {activities: 15, depth: 2}, cases: 2}
  - {process: {activities: 30, depth: 3}}
  - {process: {activities: 60, depth: 4}, cases: 3}
