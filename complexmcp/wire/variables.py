"""`${VAR}` and its kin, substituted in strings that are already parsed."""

import io
import os
import re
from pathlib import Path

from complexmcp.episode.setup import errors_from
from complexmcp.errors import ScenarioError
from complexmcp.values import Json
from complexmcp.wire.json5_file import read_text

_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_NAME = re.compile(r"(?:env:)?([\w.()-]+)")


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    with errors_from(str(path)):
        text = read_text(path)
        # python-dotenv would skip the line with a warning, and the server would lack its key.
        if bad := next((each for each in parse_stream(io.StringIO(text)) if each.error), None):
            written = bad.original.string
            line = bad.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise ScenarioError(f"line {line}: expected NAME=value")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


class Variables:
    """The environment, then the workspace's `.env`, then the current folder's."""

    def __init__(self, workspace: Path) -> None:
        self.used: dict[str, str] = {}
        """The environment variables that have been substituted, any of which may be a secret."""
        self._workspace = workspace.absolute()
        self._places = {
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def fill(self, value: Json, key: str) -> Json:
        """`value` with every string in it substituted, once. `key` says where it is, for errors."""
        if isinstance(value, dict):
            return {name: self.fill(each, f"{key}.{name}") for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.fill(each, f"{key}[{at}]") for at, each in enumerate(value)]
        if not isinstance(value, str):
            return value
        with errors_from(key):
            return _PLACEHOLDER.sub(lambda found: self._value(found[1]), value)

    def get(self, name: str) -> str | None:
        if name in os.environ:
            return os.environ[name]
        for file in (self._workspace / ".env", Path(".env")):
            if file.is_file() and name in (values := read_env_file(file)):
                return values[name]
        return None

    def _value(self, placeholder: str) -> str:
        if placeholder in self._places:
            return self._places[placeholder]
        if placeholder.startswith("input:"):
            raise ScenarioError(
                f"${{{placeholder[:80]}}} is a question that only VS Code can ask; "
                "write ${env:NAME} in its place, and set NAME"
            )
        if not (found := _NAME.fullmatch(placeholder)):
            # Not quoted, since the default in ${NAME:-default} may be a secret.
            raise ScenarioError(
                "this kind of ${...} is not supported; "
                "write ${NAME}, ${env:NAME}, ${workspaceFolder} or ${userHome}"
            )
        name = found[1]
        if name not in self.used:
            self.used[name] = self._look_up(name)
        return self.used[name]

    def _look_up(self, name: str) -> str:
        if (value := self.get(name)) is not None:
            return value
        raise ScenarioError(f"the variable {name[:80]} is not set, in the environment or in .env")
