"""Who may reach an HTTP host: this machine's programs, or those that hold its bearer token."""

import secrets
from contextlib import suppress
from ipaddress import ip_address

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from complexmcp.errors import ScenarioError

TOKEN_VARIABLE = "COMPLEXMCP_TOKEN"


class Guard:
    def __init__(self, address: str, token: str | None) -> None:
        local = _is_loopback(address)
        if not local and not token:
            raise ScenarioError(
                f'"{address}" is not a loopback address, so it needs a bearer token: '
                f"set {TOKEN_VARIABLE}"
            )
        self._token = token
        names = dict.fromkeys(["localhost", "127.0.0.1", "[::1]", in_url(address)])
        hosts = [name + port for name in names for port in ("", ":*")]
        # Off loopback we cannot know our own names, and a rebound web page has no token.
        self._rebinding = TransportSecurityMiddleware(
            TransportSecuritySettings(
                validate_host=local,
                allowed_hosts=hosts,
                allowed_origins=[f"http://{host}" for host in hosts],
            )
        )

    async def objection(self, request: Request) -> Response | None:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not matches:
                return refusal(401, "this needs the bearer token", {"WWW-Authenticate": "Bearer"})
        return await self._rebinding.validate_request(request)


def refusal(status: int, why: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": why}, status, headers)


def in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ip_address(address).is_loopback
    return address == "localhost"
