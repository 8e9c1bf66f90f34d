"""Grading and metrics: pure functions of the task and the trace. docs/metrics.md defines them."""
