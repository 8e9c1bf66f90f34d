"""Trying MCP servers with models: the parts of `chat`, `compat` and `load`."""
