"""This module serves many episodes over Streamable HTTP, each at its own URL."""

import asyncio
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any, Self
from urllib.parse import urlsplit

import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import ListenHandler
from mcp.server.transport_security import (
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from complexmcp.core.errors import ScenarioError
from complexmcp.mcp_server.server import MAX_MESSAGE_BYTES, EpisodeMcpServer
from complexmcp.runner.session import EpisodeSession

TOKEN_VARIABLE = "COMPLEXMCP_TOKEN"

_MAX_SESSIONS = 2048
"""The most handshake-era sessions at one URL. Some clients open one a call, and close none."""
_KEEP_ALIVE_S = 120
"""Longer than clients keep an idle connection, so that none sends on one that is being closed."""


class HttpHost:
    """The host serves MCP servers on one port, from a background thread.

    It is a context manager, and any thread may call its methods. Port 0 takes a free port.
    """

    def __init__(self, address: str = "127.0.0.1", port: int = 0, token: str | None = None) -> None:
        self._guard = Guard(address, token)
        self._socket = _listen(address, port)
        bound, port, *_ = self._socket.getsockname()
        name = socket.gethostname() if bound in ("0.0.0.0", "::") else _format_host(address)
        self.url = f"http://{name}:{port}"
        self.apps: dict[str, ASGIApp] = {}
        """Further applications by path, behind the same guard and size limit."""
        self._endpoints: dict[str, _Endpoint] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="http-host", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def add(self, served: EpisodeSession | Server[Any]) -> str:
        """Serve an episode, and return its URL, which cannot be guessed and works at once."""
        path = f"/{secrets.token_hex(16)}/mcp"
        self._endpoints[path] = _Endpoint(
            EpisodeMcpServer(served) if isinstance(served, EpisodeSession) else served
        )
        return self.url + path

    def remove(self, url: str) -> None:
        """Close a URL's connections and stop serving it. This does not end its episode."""
        endpoint = self._endpoints.pop(urlsplit(url).path, None)
        if endpoint and not self._closing.is_set():
            self._loop.call_soon_threadsafe(endpoint.closing.set)

    def idle_s(self, url: str) -> float:
        """Return how long the URL has had no request to answer. Listening for changes is idle."""
        endpoint = self._endpoints[urlsplit(url).path]
        return 0 if endpoint.busy else time.monotonic() - endpoint.last_used

    def mark_active(self, url: str) -> None:
        """Count the URL's idle time from now."""
        self._endpoints[urlsplit(url).path].last_used = time.monotonic()

    def was_used(self, url: str) -> bool:
        return self._endpoints[urlsplit(url).path].running is not None

    def _run(self) -> None:
        with self._socket, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        config = uvicorn.Config(
            self._route,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([self._socket]))
        await self._closing.wait()
        for endpoint in list(self._endpoints.values()):
            endpoint.closing.set()
        server.should_exit = True
        await serving

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        extra_app = self.apps.get(scope["path"])
        app = (
            await self._guard.check(Request(scope))
            or self._endpoints.get(scope["path"])
            or (extra_app and RequestBodyLimitMiddleware(extra_app, MAX_MESSAGE_BYTES))
            or refuse(404, "there is no episode at this URL; it may have ended or expired")
        )
        await app(scope, receive, send)


class _Endpoint:
    """An endpoint runs one server and its sessions, from its first request on."""

    def __init__(self, server: Server[Any]) -> None:
        self.busy = 0
        self.last_used = time.monotonic()
        self.closing = asyncio.Event()
        self.running: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._sessions = StreamableHTTPSessionManager(
            server, max_request_body_size=MAX_MESSAGE_BYTES, max_sessions=_MAX_SESSIONS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.running = self.running or asyncio.create_task(self._run())
        with self._track_activity(Request(scope)):
            await self._ready.wait()
            await self._sessions.handle_request(scope, receive, send)

    async def _run(self) -> None:
        async with self._sessions.run():
            self._ready.set()
            await self.closing.wait()
            # A stateless client's stream belongs to no session, and would stay open.
            listen = self._sessions.app.get_request_handler("subscriptions/listen")
            if listen and isinstance(listen.handler, ListenHandler):
                listen.handler.close()

    @contextmanager
    def _track_activity(self, request: Request) -> Iterator[None]:
        listens = request.headers.get("mcp-method") == "subscriptions/listen"
        is_work = request.method == "POST" and not listens
        self.busy += is_work
        try:
            yield
        finally:
            if is_work:
                self.last_used = time.monotonic()
            self.busy -= is_work


class Guard:
    """The guard checks a request's bearer token, host and origin.

    It refuses to serve an address off loopback without a token.
    """

    def __init__(self, address: str, token: str | None) -> None:
        local = _is_loopback(address)
        if not local and not token:
            raise ScenarioError(
                f'"{address}" is not a loopback address, so it needs a bearer token: '
                f"set {TOKEN_VARIABLE}"
            )
        self._token = token
        names = dict.fromkeys(["localhost", "127.0.0.1", "[::1]", _format_host(address)])
        hosts = [name + port for name in names for port in ("", ":*")]
        # Off loopback we cannot know our own names, and a rebound web page has no token.
        self._rebinding = TransportSecurityMiddleware(
            TransportSecuritySettings(
                validate_host=local,
                allowed_hosts=hosts,
                allowed_origins=[f"http://{host}" for host in hosts],
            )
        )

    async def check(self, request: Request) -> Response | None:
        """Return the response that refuses this request, or None if it is allowed."""
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not matches:
                return refuse(401, "this needs the bearer token", {"WWW-Authenticate": "Bearer"})
        return await self._rebinding.validate_request(request)


def refuse(status: int, why: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": why}, status, headers)


def _format_host(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ip_address(address).is_loopback
    return address == "localhost"


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ScenarioError(f"cannot listen on {_format_host(address)}:{port}: {error}") from None
    # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
