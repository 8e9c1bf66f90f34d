catalogues: [conformance_tools.py]
tasks: [read-text]
tools: 100
faults:
  # The suite calls it three times, and waits to hear of a change after the last.
  - {kind: tool_removed, tools: test_trigger_tool_change, calls: [3]}
