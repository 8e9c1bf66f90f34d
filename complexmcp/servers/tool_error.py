"""How a tool refuses a request."""


class ToolError(Exception):
    """A refusal with an HTTP-like status. Whatever the tool had written is undone."""

    def __init__(self, status: int, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(status, message, retry_after_s)
        self.status = status
        self.message = message
        self.retry_after_s = retry_after_s


def unknown_tool(name: str) -> ToolError:
    return ToolError(404, f"Unknown tool '{name}'. List the tools to see which there are now.")
