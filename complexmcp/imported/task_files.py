"""Reading a stranger's files: bounded, and never through a link to somewhere else."""

import json
import re
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from complexmcp.scenario.section import explain
from complexmcp.values import Json, snapshot

MAX_FILE_BYTES = 2_000_000

Fields = TypeVar("Fields", bound=BaseModel)


def _server_name(text: str) -> str:
    if not re.fullmatch(r"[\w.@/ -]+", name := text.strip()):
        raise ValueError(f"{text[:60]!r} is not a server's name")
    return name


ServerName = Annotated[str, AfterValidator(_server_name)]


def check_size(file: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    if not file.is_file():
        raise ValueError(f"{file.name} is missing, or is not a plain file")
    if file.stat().st_size > max_bytes:
        raise ValueError(f"{file.name} is larger than {max_bytes:,} bytes")


def mentions(file: Path, pattern: bytes) -> bool:
    """Whether the file's beginning matches. One that cannot be read does not."""
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return bool(re.search(pattern, stream.read(100_000)))
    except OSError:
        return False


def read_prompt(file: Path, within: Path) -> str:
    """A prompt is sent to a model, so a link to one of the user's own files is refused."""
    check_size(file)
    if not file.resolve().is_relative_to(within):
        raise ValueError(f"{file.name} is a link that leads out of {within}")
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None
    if not text:
        raise ValueError(f"{file.name} is empty")
    return text


def read_json(file: Path) -> Json:
    check_size(file)
    try:
        data = json.loads(file.read_bytes())
        snapshot(data, 10 * MAX_FILE_BYTES)  # It bounds the depth.
    except RecursionError:
        raise ValueError(f"{file.name} is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{file.name} cannot be read as JSON: {error}") from None
    return data


def checked(shape: type[Fields], data: Json) -> Fields:
    try:
        return shape.model_validate(data)
    except ValidationError as invalid:
        raise ValueError(explain(invalid)) from None


def checkout_of(folder: Path, depth: int) -> Path | None:
    """The folder that holds `tasks`, if that lies at most `depth` levels above `folder`."""
    return next((up.parent for up in reversed(folder.parents[:depth]) if up.name == "tasks"), None)
