description: 429s by chance, and a quota of two calls a minute on tasks that fan out.
tasks: [order-availability, assign-blockers, order-status, ticket-carrier]
tools: 30
faults:
  - {kind: rate_limit, per_minute: 2}
  - {kind: rate_limit, rate: 0.2, retry_after_s: 8}
