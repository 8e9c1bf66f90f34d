description: The worked example of the metrics. Three tools, one of them rate-limited, and no wait tool.
tasks: [promo-report]
wait_tool: false
faults:
  - {kind: rate_limit, tools: call_api, rate: 0.3, retry_after_s: 5}
