"""Real MCP in both directions: serving the sandbox, and mounting real servers."""
