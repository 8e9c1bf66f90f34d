"""From a scenario's `mcp_servers` to what is needed to connect to each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from complexmcp.episode.setup import errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.mcp_servers import (
    HIDDEN,
    DesktopConfig,
    InlineServers,
    PrivateValues,
    ServerEntry,
)
from complexmcp.wire.desktop import read_servers, workspace_of
from complexmcp.wire.secrets import Secrets
from complexmcp.wire.variables import Variables, read_env_file

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)


@dataclass(frozen=True, slots=True, kw_only=True)
class StdioSettings:
    """A server that we start. `env` holds only what its entry gives."""

    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    timeout_s: float | None = None
    secrets: Secrets = field(default_factory=Secrets, repr=False, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class HttpSettings:
    """A server at a URL. `auto` means streamable HTTP, and SSE if that is refused."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    transport: Literal["auto", "http", "sse"] = "auto"
    timeout_s: float | None = None
    secrets: Secrets = field(default_factory=Secrets, repr=False, compare=False)


Settings = StdioSettings | HttpSettings


def resolve(
    servers: InlineServers | DesktopConfig, workspace: Path = Path()
) -> dict[str, Settings]:
    """Read files and substitute variables. Each server's `secrets` knows those of them all."""
    origin = "mcp_servers."
    if isinstance(servers, DesktopConfig):
        file = Path(Variables(workspace).fill(servers.file, "mcp_servers")).expanduser()
        origin, workspace = f"{file}: ", workspace_of(file)
        with errors_from(str(file)):
            servers = read_servers(file, servers.only).within(workspace)
    variables = Variables(workspace)
    private = {
        name: _private_values(entry, variables, origin + name)
        for name, entry in servers.root.items()
    }
    plain = {
        name: variables.fill(entry.model_dump(include={"command", "args", "cwd", "url"}), key)
        for name, entry in servers.root.items()
        for key in [origin + name]
    }
    named = [pair for values in (*private.values(), variables.used) for pair in values.items()]
    secrets = Secrets(named)
    return {
        name: _settings(entry.model_copy(update=plain[name]), private[name], secrets, origin + name)
        for name, entry in servers.root.items()
    }


def _private_values(entry: ServerEntry, variables: Variables, key: str) -> dict[str, str]:
    """A command's environment, or a URL's headers."""
    kind, given = ("env", entry.env) if entry.command else ("headers", entry.headers)
    written = (given or PrivateValues({})).root
    for name, value in written.items():
        if value == HIDDEN:
            raise ScenarioError(
                f"{key}.{kind}.{name}: the value was left out when this scenario was saved; "
                "run the original, or write it as ${NAME} and set NAME"
            )
    values: dict[str, str] = variables.fill(written, f"{key}.{kind}")
    if not entry.env_file:
        return values
    file = Path(variables.fill(entry.env_file, f"{key}.envFile")).expanduser()
    with errors_from(f"{key}.envFile"):
        return read_env_file(file) | values


def _settings(entry: ServerEntry, private: dict[str, str], secrets: Secrets, key: str) -> Settings:
    timeout_s = entry.timeout_ms and entry.timeout_ms / 1000
    if entry.command is not None:
        if "\0" in "".join([entry.command, *entry.args, *private, *private.values()]):
            raise ScenarioError(f"{key}: a command, its arguments and its env cannot hold a NUL")
        return StdioSettings(
            command=entry.command,
            args=tuple(entry.args),
            env=private,
            cwd=entry.cwd and str(Path(entry.cwd).expanduser()),
            timeout_s=timeout_s,
            secrets=secrets,
        )
    if not entry.url or not entry.url.lower().startswith(("http://", "https://")):
        raise ScenarioError(f"{key}.url: expected an address that starts with http:// or https://")
    headers = {name: value.strip() for name, value in private.items()}
    for name, value in headers.items():
        # The HTTP client would refuse it too, but would quote the value.
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ScenarioError(f"{key}.headers: {name[:80]!r} must be one line of ASCII text")
    assert entry.transport != "stdio"
    return HttpSettings(
        url=entry.url,
        headers=headers,
        transport=entry.transport,
        timeout_s=timeout_s,
        secrets=secrets,
    )
