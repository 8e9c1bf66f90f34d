"""This module holds what all exports share: whole files, portable values and an episode's facts."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from complexmcp.core.errors import ScenarioError
from complexmcp.core.trace import Call
from complexmcp.core.values import Json
from complexmcp.runner.episode import Episode


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block ends without an error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            yield (temporary := Path(folder, "partial"))
            temporary.replace(path)
    except OSError as error:
        raise ScenarioError(f"{path}: cannot be written: {error.strerror or error}") from None


def as_text(value: Json) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def make_portable(value: Json) -> Json:
    """Escape lone surrogates, which UTF-8 lacks, and drop NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {make_portable(key): make_portable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(make_portable, value)]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def parse_object(text: str) -> dict[str, Json]:
    """Return JSON text as an object. Any other text is kept whole, under the key `text`."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := make_portable(json.loads(text)), dict):
            return value
    return {"text": text}


def describe_episode(cell: Mapping[str, Json], trial: int, episode: Episode) -> dict[str, Json]:
    """Return which episode this is, and how it ended."""
    return {
        **cell,
        "scenario": episode.scenario.name,
        "task": episode.task.name,
        "seed": episode.seed,
        "trial": trial,
        "fingerprint": episode.fingerprint,
        "digest": episode.digest,
        "ended_by": episode.ended_by,
        "status": episode.solution and episode.solution.status,
        "feasible": episode.feasible,
        "scripted": episode.scripted,
    }


def find_model(episode: Episode) -> tuple[str, str] | None:
    """Return the provider and the name of the agent's model, if its repro line has them."""
    arguments = episode._arguments
    agent = arguments[arguments.index("--agent") + 1] if "--agent" in arguments else ""
    match agent.partition(",")[0].split(":", 2):
        case ["llm", provider, name]:
            return provider, name
    return None


def was_answered(call: Call) -> bool:
    """Return whether the agent got a reply, which it did not if it stopped waiting."""
    return call.outcome != "unanswered" and call.gave_up_s is None
