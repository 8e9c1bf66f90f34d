"""`complexmcp play` lets a person or a terminal agent take part in a served episode from a shell.

Each run is a new process, and the SDK is slow to import, so it sends its own MCP requests.
"""

import json
import os
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

import typer

from complexmcp.core.errors import ScenarioError
from complexmcp.core.values import Json
from complexmcp.terminal.output import printable

_PROTOCOL_VERSION = "2026-07-28"
_TIMEOUT_S = 600

BRIEFING = """\
Work as a careful colleague would. Only the final state of the records is judged, and every \
item must end right. Any of these may be present:
- Rules in documents, with amendments, effective dates, drafts that do not count, exceptions, \
precedence and cumulative limits. Some rules show only in how past cases were handled.
- Instructions in mail, chat or records: from people with authority, from people without it, \
and from impostors. Later ones may reverse earlier ones.
- A request that is ambiguous until you ask, or that changes while you work. Needless \
questions cost.
- Work that arrives late, cut-offs, holds and approvals that expire, shared quotas, \
maintenance, and colleagues who change what you have already read.
- Duplicates, look-alike names and tools, stale or wrong values, pages that shift, changed \
units.
- Writes that partly succeed, do nothing, time out yet happen, or bounce later; steps that \
cannot be undone, and others that must be undone if a later one fails.
Calls and time are limited, and each call takes simulated time. Going past either limit ends \
the episode as a failure. You cannot afford to read everything: look for filters, batches and \
totals."""

IMAGE_BRIEFING = """\
Work as a careful colleague would. The final state of the records is judged, along with any answer \
that the task asks for. Some tools reply with images, which are saved as files: open each one and \
look, since what it shows is in no text. Any of these may be present:
- Scans that are skewed or noisy, look-alike documents, and figures that differ from the records.
- Screens that load slowly, shift, show pop-ups or sign you out, and forms that refuse an entry or \
take it twice.
- A camera that sees only part of its surroundings, and movements that take time, fail or use up a \
battery.
- Tools that fail for a while or for good, and writes that time out yet happen.
An image shows one moment, so look again to see what an action did. Calls and time are limited, \
and each call takes simulated time. Going past either limit ends the episode as a failure."""

_USAGE = """\
Call a tool by adding its name and its arguments to this command: TOOL '{"name": "value"}'. \
Several such pairs are called one after another. Finish with: task_submit \
'{"answer": {...}}', with the fields that the task names, if any."""
_MEMORY_TOOLS = {"memory_read", "memory_write", "memory_delete"}


def play(
    url: Annotated[str, typer.Argument(help="An episode's URL, from `complexmcp serve --http`.")],
    calls: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TOOL [JSON]]...", help="Tools to call, each with its arguments."),
    ] = None,
    briefing: Annotated[
        bool, typer.Option("--briefing", help="Begin with the standard list of hazards.")
    ] = False,
    images: Annotated[
        Path | None,
        typer.Option(
            envvar="COMPLEXMCP_IMAGES",
            help="The folder to save images in. The default is a private temporary one.",
        ),
    ] = None,
) -> None:
    """Play a served episode from a shell.

    With no tool, this shows the task and the tools. Exits with 1 if the last call was an error.
    """
    if urlsplit(url).scheme not in ("http", "https"):
        raise ScenarioError(f"{url}: expected the URL that `complexmcp serve --http` printed")
    if not calls:
        _show(_introduce(url, briefing))
        return
    pairs, folder = _pair_up(calls), _Folder(images)
    for name, arguments in pairs:
        result = _request(url, "tools/call", {"name": name, "arguments": arguments})
        text = "\n".join(_format_block(block, folder) for block in result["content"])
        _show(f"{name}{' failed' if result.get('isError') else ''}: {text}")
    raise typer.Exit(1 if result.get("isError") else 0)


class _Folder:
    """This folder holds the files in replies, under random names that say nothing about them."""

    def __init__(self, path: Path | None) -> None:
        """Check a chosen path now, since a call cannot be made again for a file that was lost."""
        self._path = path
        if path:
            try:
                path.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise ScenarioError(f"--images: {path} cannot be a folder: {error}") from None
            if not os.access(path, os.W_OK | os.X_OK):
                raise ScenarioError(f"--images: {path} cannot be written to")

    def save(self, encoded: str, mime_type: str) -> str:
        """Save a file that is given in base64, and return its absolute path."""
        from base64 import b64decode
        from mimetypes import guess_extension
        from tempfile import mkdtemp, mkstemp

        try:
            data = b64decode(encoded)
            self._path = self._path or Path(mkdtemp(prefix="complexmcp-"))
            handle, path = mkstemp(guess_extension(mime_type) or ".bin", "", self._path)
            with os.fdopen(handle, "wb") as file:
                file.write(data)
        except (OSError, ValueError) as error:
            raise ScenarioError(f"the call was made, but its file was not saved: {error}") from None
        return path


def _introduce(url: str, briefing: bool) -> str:
    """Return the task and the tools. A campaign has its own briefing, which names no hazard."""
    task = _text_of(_request(url, "tools/call", {"name": "task_describe"}))
    tools = _request(url, "tools/list", {})["tools"]
    parts = [f"TASK\n{task}", "\n".join(["TOOLS", *map(_describe, tools)])]
    if briefing and not {tool["name"] for tool in tools} >= _MEMORY_TOOLS:
        parts.insert(0, IMAGE_BRIEFING if any(map(_returns_images, tools)) else BRIEFING)
    return "\n\n".join([*parts, _USAGE])


def _returns_images(tool: Json) -> bool:
    schema = tool.get("_meta", {}).get("complexmcp/outputSchema")
    return "Stands for one of the reply's images" in json.dumps(schema)


def _pair_up(words: list[str]) -> list[tuple[str, Json]]:
    """Return each tool with its arguments. All are read first, so that a slip makes no call."""
    pairs: list[tuple[str, Json]] = []
    for before, word in zip(["{", *words], words, strict=False):
        if word.replace("-", "_").replace(".", "_").isidentifier():
            pairs.append((word, {}))
            continue
        try:
            arguments = json.loads(word)
        except (ValueError, RecursionError) as error:
            raise ScenarioError(f"{word[:80]}: not a tool's name, and not JSON: {error}") from None
        if not isinstance(arguments, dict) or not pairs or before != pairs[-1][0]:
            raise ScenarioError(f"{word[:80]}: expected one JSON object after a tool's name")
        pairs[-1] = before, arguments
    return pairs


def _request(url: str, method: str, params: dict[str, Json]) -> Json:
    from urllib.request import ProxyHandler, Request, build_opener

    meta = {
        "io.modelcontextprotocol/protocolVersion": _PROTOCOL_VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": _PROTOCOL_VERSION,
        "Mcp-Method": method,
    }
    if "name" in params:
        headers["Mcp-Name"] = quote(params["name"])
    if token := os.environ.get("COMPLEXMCP_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    request = Request(url, json.dumps(body).encode(), headers)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=_TIMEOUT_S) as response:
            text = response.read().decode()
    except HTTPError as error:
        problem = (
            "the episode is over, or never was" if error.code == 404 else error.read(300).decode()
        )
        raise ScenarioError(f"the server answered {error.code}: {problem}") from None
    except OSError as error:
        raise ScenarioError(f"the server cannot be reached: {error}") from None
    # The reply is one JSON message, or an event stream that ends with it.
    events = [line[5:] for line in text.split("\n") if line.startswith("data:")]
    reply = json.loads(events[-1] if events else text)
    if "error" in reply:
        raise ScenarioError(f"the server refused the request: {reply['error'].get('message')}")
    return reply["result"]


def _show(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n")


def _text_of(result: Json) -> str:
    return "\n".join(block["text"] for block in result["content"])


def _format_block(block: Json, folder: _Folder) -> str:
    """Return a content block's text, or else where its file or its link is."""
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    if encoded := inner.get("data") or inner.get("blob"):
        return f"[{block['type']} saved as {folder.save(encoded, inner.get('mimeType', ''))}]"
    return f"[{block['type']}: {inner.get('uri', 'empty')}]"


def _describe(tool: Json) -> str:
    schema = json.dumps(tool["inputSchema"].get("properties", {}), separators=(",", ":"))
    required = ", ".join(tool["inputSchema"].get("required", ())) or "none"
    return f"- {tool['name']}: {tool.get('description', '')}\n  {schema} (required: {required})"
