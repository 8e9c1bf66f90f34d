"""Replays an episode, and says what differs if the world no longer gives the same trace."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from os.path import commonprefix

from pydantic_core import to_jsonable_python

from complexmcp.episode.entrant import Entrant
from complexmcp.episode.episode import Episode
from complexmcp.episode.running import run_episode
from complexmcp.episode.setup import ENGINE_VERSION, Setup
from complexmcp.errors import ScenarioError
from complexmcp.experiments.reenactment import Reenactment
from complexmcp.scenario.fingerprint import fingerprint_of
from complexmcp.tasks.task import Task
from complexmcp.trace import Call, Event, to_json
from complexmcp.values import Json, canonical

_SHOWN_CHARS = 80
_CAUSES_FIRST = ("fault", "status", "outcome", "text", "ended_s")


class ReplayError(ScenarioError):
    """The world no longer gives an episode's trace. The message says what differs."""


def replay(setup: Setup, episode: Episode) -> Episode:
    stage = setup.stage_of(episode.events, episode.seed, episode.tools)
    events = Reenactment(stage, episode.events).events
    again = replace(
        episode,
        fingerprint=setup.fingerprint,
        task=stage.task,
        events=events,
        _yardsticks=setup.yardsticks(episode.seed),
    )
    return _checked(setup, episode, again)


def rerun(setup: Setup, episode: Episode, entrant: Entrant) -> Episode:
    """With an agent that should do just as the episode's did."""
    if setup.mounts or any(imported for _, imported in setup.turns):
        raise ReplayError("it would call real servers again; replay it without rerun")
    again = run_episode(setup, entrant, episode.seed, episode.tools, episode._collectors)
    return _checked(setup, episode, replace(again, _arguments=episode._arguments))


def _checked(setup: Setup, episode: Episode, again: Episode) -> Episode:
    if problem := next(_differences(episode, again), None):
        raise ReplayError("; ".join([problem, *_changes_to_the_world(setup, episode)]))
    return again


def _differences(old: Episode, new: Episode) -> Iterator[str]:
    if old.task is not new.task:
        for name in (each.name for each in fields(Task) if each.compare):
            was, now = (to_jsonable_python(getattr(each.task, name)) for each in (old, new))
            if canonical(was) != canonical(now):
                yield f"the task has changed: its {name} {_contrast(was, now)}"
    if old.digest != new.digest or old.events != new.events:
        yield from _of_events(old.events, new.events)
    if old.digest != new.digest:
        yield f"the digest was {old.digest} and is now {new.digest}"
    if old.ended_by == "call_limit" and len(new.calls) < new.scenario.limits.calls:
        yield f"it ended at the call limit, which its {len(new.calls)} calls no longer reach"


def _of_events(old: Sequence[Event], new: Sequence[Event]) -> Iterator[str]:
    """Each list closes with its only `End`, so they differ before the shorter one runs out."""
    for place, (was, now) in enumerate(zip(old, new, strict=False)):
        before, after = to_json(was), to_json(now)
        if type(was) is not type(now):
            yield f"events[{place}] was {_named(was)} and is now {_named(now)}"
        for key in (*_CAUSES_FIRST, *before, *after):
            if canonical(before.get(key)) != canonical(after.get(key)):
                contrast = _contrast(before.get(key), after.get(key))
                yield f"events[{place}], {_named(was)}, differs: its {key} {contrast}"


def _named(event: Event) -> str:
    if isinstance(event, Call):
        return f"the call to {event.tool!r} at {event.started_s:g} s"
    return f"the {type(event).__name__} at {event.at_s:g} s"


def _contrast(was: Json, now: Json) -> str:
    """Long values are cut to the part where they begin to differ."""
    texts = [canonical(was), canonical(now)]
    start = max(0, len(commonprefix(texts)) - _SHOWN_CHARS // 2)  # noqa: RUF071 (not paths)
    end = start + _SHOWN_CHARS
    old, new = (f"{'...' * bool(start)}{t[start:end]}{'...' * (len(t) > end)}" for t in texts)
    return f"was {old} and is now {new}"


def _changes_to_the_world(setup: Setup, episode: Episode) -> list[str]:
    if setup.fingerprint == episode.fingerprint:
        return []
    for version in range(ENGINE_VERSION):
        old = fingerprint_of(setup.scenario, setup.content_fingerprint, version)
        if old == episode.fingerprint:
            return [f"the engine was version {version} and is now {ENGINE_VERSION}"]
    return ["the catalogue has changed since it was played, and perhaps the engine too"]
