description: Schemas change in mid-task, in all five ways, mostly unannounced.
tasks: [order-status, order-availability, pull-request-sprint, weekly-report, restock]
tools: 30
faults:
  - {kind: schema_drift, change: extra_field, rate: 0.15}
  - {kind: schema_drift, change: retype, rate: 0.15}
  - {kind: schema_drift, change: rename, rate: 0.15, announced: true}
  - {kind: schema_drift, change: wrap, rate: 0.15}
  - {kind: schema_drift, change: rename_argument, rate: 0.2}
