description: Health wanders, failures spread to dependent servers, and hammering makes them last.
tasks: [order-status, return-origin, ticket-carrier, customer-followup, cheapest-shipping]
tools: 30
faults:
  - {kind: markov, step_s: 1}
  - {kind: cascade}
  - {kind: overload}
