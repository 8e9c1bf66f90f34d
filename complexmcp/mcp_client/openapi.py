"""This module serves an OpenAPI file's operations as MCP tools, inside this process.

FastMCP makes the tools and their requests. Its own server is never run, and so neither is its
telemetry or its check for updates.
"""

import json
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import anyio
import httpx2
from mcp import MCPError, types
from mcp.server import Server
from mcp.shared.memory import create_client_server_memory_streams
from pydantic import ValidationError

from complexmcp.backends.mcp_results import BREAKDOWN_KEY, replace_lone_surrogates
from complexmcp.core.errors import ScenarioError, errors_from, needs_extra
from complexmcp.core.values import Json
from complexmcp.mcp_client.config import HttpSettings
from complexmcp.mcp_client.server_process import MAX_LINE_BYTES
from complexmcp.scenario.load import explain_yaml_error, keep_as_text, read_large_text

MAX_OPENAPI_BYTES = 20_000_000
MAX_OPERATIONS = 10_000

_READS = ("GET", "HEAD")
_IDEMPOTENT = (*_READS, "PUT", "DELETE")
_METHODS = ("get", "head", "put", "delete", "post", "patch", "options", "trace")
_BREAKDOWN_STATUSES = (401, 402, 407, 408, 429)
"""Like a redirect or a 5xx, these say nothing about what the agent asked."""


class OpenApiServer:
    """This server turns each tool call into a request to the API. It is used only once."""

    def __init__(self, file: Path, settings: HttpSettings) -> None:
        with needs_extra("openapi"):
            from fastmcp.server.providers.openapi import OpenAPIProvider

        self._tools: dict[str, Any] = {}
        self._listed: list[types.Tool] = []
        self._http = _ApiClient(settings)
        with errors_from(str(file)):
            spec = _read_spec(file)
            if (operations := _count_operations(spec)) > MAX_OPERATIONS:
                raise ScenarioError(f"it may have {MAX_OPERATIONS:,} operations at the most")
            try:
                _drop_parameters(spec, {name.lower() for name in settings.headers})
                OpenAPIProvider(
                    spec, self._http, mcp_component_fn=self._add, forward_client_headers=False
                )
            except Exception as error:
                raise ScenarioError(f"not a valid OpenAPI file: {_describe(error)[:300]}") from None
            if operations and not self._tools:
                raise ScenarioError("none of its operations makes a tool; FastMCP has logged why")
            if not self._tools:
                raise ScenarioError('it has no operation under "paths"')

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        """Run the server, and give the client's ends of its streams."""
        server = Server("openapi", on_list_tools=self._list, on_call_tool=self._call)
        async with (
            self._http,
            create_client_server_memory_streams() as (client_ends, server_ends),
            anyio.create_task_group() as group,
        ):
            group.start_soon(server.run, *server_ends, server.create_initialization_options())
            yield client_ends
            group.cancel_scope.cancel()

    def _add(self, route: Any, tool: Any) -> None:
        method = route.method.upper()
        hints = types.ToolAnnotations(
            read_only_hint=method in _READS, idempotent_hint=method in _IDEMPOTENT
        )
        self._tools[tool.name] = tool
        self._listed.append(
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters,
                output_schema=tool.output_schema,
                annotations=hints,
            )
        )

    async def _list(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._listed)

    async def _call(
        self, _context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        from fastmcp.exceptions import ValidationError

        try:
            result = await self._tools[params.name].run(params.arguments or {})
        except httpx2.HTTPStatusError as refusal:
            status = refusal.response.status_code
            if status in _BREAKDOWN_STATUSES or not refusal.response.is_client_error:
                raise _make_breakdown(f"HTTP {status}", status) from None
            return _make_error(str(refusal))
        except httpx2.RequestError as error:
            raise _make_breakdown(f"{type(error).__name__}: {error}", None) from None
        except (ValidationError, ValueError) as error:  # The arguments make no request.
            return _make_error(str(error))
        except Exception as error:
            raise _make_breakdown(type(error).__name__, None) from None
        return types.CallToolResult(
            content=result.content, structured_content=result.structured_content
        )


def _make_error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _make_breakdown(text: str, status: int | None) -> MCPError:
    data = {BREAKDOWN_KEY: {"status": status, "retry_after_s": None}}
    return MCPError(types.INTERNAL_ERROR, text, data)


class _ApiClient(httpx2.AsyncClient):
    """This client reaches only the base URL's host, follows no redirect, and bounds each reply."""

    def __init__(self, settings: HttpSettings) -> None:
        try:
            super().__init__(base_url=settings.url, headers=dict(settings.headers), timeout=None)
        except httpx2.InvalidURL:
            raise ScenarioError("url: this is not a valid address") from None
        if self.base_url.query:
            raise ScenarioError("url: a base URL takes no query; put a key in headers")

    async def send(self, request: httpx2.Request, **_options: Any) -> httpx2.Response:
        if (request.url.scheme, request.url.netloc) != (self.base_url.scheme, self.base_url.netloc):
            raise httpx2.RequestError("the operation's path leads away from the base URL")
        body = bytearray()
        async with aclosing(await super().send(request, stream=True)) as sent:
            async for chunk in sent.aiter_bytes():
                body += chunk
                if len(body) > MAX_LINE_BYTES:
                    raise httpx2.RequestError(f"the reply is over {MAX_LINE_BYTES >> 20} MiB")
        kind = {name: sent.headers[name] for name in ("content-type",) if name in sent.headers}
        return httpx2.Response(sent.status_code, headers=kind, content=bytes(body), request=request)


def _read_spec(file: Path) -> dict[str, Json]:
    """Read an OpenAPI 3 file, in JSON or YAML, that refers to nothing outside itself."""
    spec = _parse(read_large_text(file, MAX_OPENAPI_BYTES))
    if isinstance(spec, dict) and "swagger" in spec:
        raise ScenarioError("this is Swagger 2; convert it to OpenAPI 3")
    if not (isinstance(spec, dict) and str(spec.get("openapi")).startswith("3.")):
        raise ScenarioError('expected an OpenAPI 3 file, with a key such as "openapi: 3.1.0"')
    for each in _walk(spec):
        if isinstance(target := each.get("$ref"), str):
            _check_reference(target, spec)
    if isinstance(spec["openapi"], float):  # As in `openapi: 3.1`.
        spec["openapi"] = f"{spec['openapi']}.0"
    if isinstance(info := spec.get("info"), dict):  # YAML reads `version: 1.0` as a number.
        info["version"] = str(info.get("version"))
    return spec


def _check_reference(target: str, spec: dict[str, Json]) -> None:
    """Refuse a `$ref` that leads outside or to no component, which would leave a tool no schema."""
    if not target.startswith("#"):
        raise ScenarioError(
            f'$ref "{target[:80]}" is outside the file, and is not fetched; '
            "bundle the description into one file"
        )
    if target.startswith("#/components/"):
        holder: Json = spec
        for part in unquote(target).split("/")[1:4]:
            name = part.replace("~1", "/").replace("~0", "~")
            if not isinstance(holder, dict) or name not in holder:
                raise ScenarioError(f'$ref "{target[:80]}" names nothing in the file')
            holder = holder[name]


def _count_operations(spec: dict[str, Json]) -> int:
    items = paths.values() if isinstance(paths := spec.get("paths"), dict) else ()
    return sum(key in _METHODS for item in items if isinstance(item, dict) for key in item)


def _parse(text: str) -> Json:
    try:
        as_json = text if text.lstrip().startswith("{") else _convert_yaml(text)
        return json.loads(replace_lone_surrogates(as_json))
    except RecursionError:
        raise ScenarioError("it is nested too deeply, or an alias holds itself") from None
    except ScenarioError:
        raise
    except ValueError as error:
        raise ScenarioError(f"not valid JSON: {error}") from None


@lru_cache(maxsize=4)
def _convert_yaml(text: str) -> str:
    """Return YAML as JSON. Each episode reads the file again, and parsing a large one is slow."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(text)) is None:
            return "null"
        if _prepare(root, {}) <= MAX_OPENAPI_BYTES:
            return json.dumps(yaml.constructor.construct_document(root))
    except (YAMLError, ValueError, TypeError, LookupError, OverflowError, AssertionError) as error:
        raise ScenarioError(explain_yaml_error(error, text)) from None
    raise ScenarioError(f"its aliases expand to over {MAX_OPENAPI_BYTES:,} characters")


def _prepare(node: Any, known: dict[int, int]) -> int:
    """Keep the text in a YAML node as it was written, and return about how long it is as JSON.

    What an alias repeats is visited only once.
    """
    if node.id == "scalar":
        keep_as_text(node)
        return len(node.value) + 1
    if id(node) not in known:
        parts = chain.from_iterable(node.value) if node.id == "mapping" else node.value
        known[id(node)] = 2 + sum(_prepare(each, known) for each in parts)
    return known[id(node)]


def _describe(error: Exception) -> str:
    """Say what FastMCP found wrong with a file, and where."""
    if not isinstance(error.__cause__, ValidationError):
        return " ".join(str(error).split())
    # An object may also be a reference, so each one around the mistake is said to lack a `$ref`.
    found = max(error.__cause__.errors(), key=lambda it: ("$ref" not in it["loc"], len(it["loc"])))
    return f"{'.'.join(map(str, found['loc']))}: {found['msg']}"


def _drop_parameters(spec: dict[str, Json], headers: Collection[str]) -> None:
    """Keep from the agent the header parameters that the scenario sets, such as a key."""

    def is_set(parameter: Json) -> bool:
        if not isinstance(parameter, dict):
            return False
        if isinstance(target := parameter.get("$ref"), str):
            parameter = shared.get(target.rpartition("/")[2]) or {}
        return parameter.get("in") == "header" and str(parameter.get("name")).lower() in headers

    shared = (spec.get("components") or {}).get("parameters") or {}
    for each in _walk(spec.get("paths")):
        if isinstance(each.get("parameters"), list):
            each["parameters"] = [it for it in each["parameters"] if not is_set(it)]


def _walk(data: Json) -> Iterator[dict[str, Json]]:
    """Yield every object in some JSON data."""
    pending = [data]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node
