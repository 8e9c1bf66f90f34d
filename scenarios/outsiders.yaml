description: Colleagues edit records and revoke permissions, and customers buy the same stock.
tasks: [flash-sale, cheapest-shipping, sla-escalation, approve-and-merge]
tools: 30
faults:
  - {kind: interference, change: edit, servers: [erp, logistics, support, git], rate: 0.4}
  - {kind: interference, change: permission, servers: [erp, logistics, support, git], rate: 0.2}
  - {kind: contention, every_s: 2}
