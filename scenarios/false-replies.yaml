description: Stale reads, and writes that say they happened and did not.
tasks: [order-status, restock, cheapest-shipping, customer-followup, assign-alert]
tools: 30
faults:
  - {kind: stale_read, rate: 0.25}
  - {kind: silent_noop, rate: 0.35}
