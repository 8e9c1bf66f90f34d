description: Scanned invoices, delivery notes, charts and dashboards, whose facts are only in the pixels.
tasks:
  # one picture
  - match-invoice
  - receive-delivery
  - restock-from-chart
  - escalate-from-chart
  - escalate-from-dashboard
  # three
  - clear-scans
  # six
  - morning-round
tools: 40
