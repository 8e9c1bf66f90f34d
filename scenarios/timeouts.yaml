description: Slow calls, timeouts, and writes that happened though their reply was lost.
tasks: [restock, weekly-report, customer-followup, cheapest-shipping, assign-blockers]
tools: 30
faults:
  - {kind: slow, rate: 0.15}
  - {kind: timeout, rate: 0.15}
  - {kind: lost_reply, rate: 0.4}
