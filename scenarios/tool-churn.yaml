description: Tools leave the list for a while, and a diagnostics kit joins it when a server fails.
tasks: [order-status, return-origin, issue-repository, failed-job, customer-followup]
tools: 30
faults:
  - {kind: tool_removed, rate: 0.25, for_s: 30}
  - {kind: unavailable, rate: 0.1}
  - {kind: tool_added}
