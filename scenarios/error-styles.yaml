description: Errors come as JSON, plain text or HTML pages, and descriptions give no hints.
tasks: [order-status, ticket-carrier, pull-request-sprint, cheapest-shipping, weekly-report]
tools: 30
error_style: mixed
hints: false
faults:
  - {kind: rate_limit, rate: 0.2, retry_after_s: 12}
  - {kind: unavailable, rate: 0.15}
