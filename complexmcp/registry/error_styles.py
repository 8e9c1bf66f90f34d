"""An error as a server would send it: JSON, plain text or an HTML page."""

import html
import json
from http import HTTPStatus

from complexmcp.seeds import draw
from complexmcp.servers.tool_error import ToolError
from complexmcp.tool_spec import ToolResult

_STYLES = ("json", "text", "html")
# Spelt out, because Python has renamed some between its versions.
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Content Too Large",
    414: "URI Too Long",
    416: "Range Not Satisfiable",
    422: "Unprocessable Content",
}


def styled(error: ToolError, style: str, *luck: object) -> ToolResult:
    """Every style states the status and any wait, but only JSON has fields for them."""
    if style == "mixed":
        style = _STYLES[int(draw(*luck, "error style") * len(_STYLES))]
    wait_s = error.retry_after_s
    message = f"{error.message} Retry after {wait_s:.12g} seconds." if wait_s else error.message
    if style == "json":
        body = {"status": error.status, "message": message, "retry_after_s": wait_s}
        return ToolResult(True, json.dumps({"error": body}), None, error.status, wait_s)
    title = f"{error.status} {_PHRASES.get(error.status, 'Error')}"
    if style == "text":
        return ToolResult(True, f"{title}: {message}")
    page = f"<h1>{title}</h1><p>{html.escape(message)}</p>"
    return ToolResult(True, f"<html><head><title>{title}</title></head><body>{page}</body></html>")


def message_in(text: str) -> str:
    """What an error in any of the styles says, without its wrapping."""
    if text.startswith("{"):
        return str(json.loads(text).get("error", {}).get("message", ""))
    if text.startswith("<html>"):
        return html.unescape(text.partition("<p>")[2].partition("</p>")[0])
    return text.partition(": ")[2]
