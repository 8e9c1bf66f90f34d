description: No server takes writes for the first two minutes. Reads work.
tasks: [weekly-report, customer-followup, cheapest-shipping, restock, approve-and-merge]
tools: 30
faults:
  - {kind: maintenance, at_s: 0, for_s: 120}
