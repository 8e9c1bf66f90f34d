description: Latency of up to 15 s and no errors, on tasks that reward parallel calls.
tasks: [order-availability, weekly-report, assign-blockers, assign-alert]
tools: 30
latency: {min_ms: 10, max_ms: 15000}
