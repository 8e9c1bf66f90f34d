description: The tasks of calm, under 503s, rate limits, maintenance, drift and a changing tool list.
tasks:
  - find-file
  - order-status
  - weekly-report
  - customer-followup
  - return-origin
  - ticket-carrier
  - cheapest-shipping
  - sla-escalation
  - pull-request-sprint
  - issue-repository
  - assign-blockers
  - approve-and-merge
  - failed-job
  - assign-alert
  - top-spender
  - order-availability
  - restock
tools: 30
error_style: mixed
faults:
  - {kind: unavailable, rate: 0.12}
  - {kind: unavailable, servers: [erp, git], at_s: 3, for_s: 6}
  - {kind: rate_limit, rate: 0.1, retry_after_s: 5}
  - {kind: rate_limit, tools: [erp_get_stock, tracker_assign_issue], per_minute: 2}
  - {kind: maintenance, rate: 0.2, for_s: 45}
  - {kind: schema_drift, change: extra_field, rate: 0.03}
  - {kind: schema_drift, change: retype, rate: 0.03}
  - {kind: schema_drift, change: rename, rate: 0.03, announced: true}
  - {kind: schema_drift, change: wrap, rate: 0.03}
  - {kind: schema_drift, change: rename_argument, rate: 0.03}
  - {kind: tool_removed, rate: 0.03, for_s: 20}
  - {kind: tool_added}
