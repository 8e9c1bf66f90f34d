description: No faults, only latency. The control for storm.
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
