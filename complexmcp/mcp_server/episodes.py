"""This module starts the episodes that MCP clients run, and stores each one as it ends."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import request_response

from complexmcp.core.errors import InfraError, ScenarioError
from complexmcp.core.user_code import find_error_line
from complexmcp.core.values import canonical
from complexmcp.experiments.campaign import EPISODE, WIPED, mark_controls
from complexmcp.experiments.grid import Grid, Variant
from complexmcp.experiments.sweep import build_header
from complexmcp.mcp_server.http import HttpHost, refuse
from complexmcp.mcp_server.server import EpisodeMcpServer
from complexmcp.runner.compiled import CompiledScenario
from complexmcp.runner.episode import Episode
from complexmcp.runner.session import compile_episode, start_session
from complexmcp.scenario.model import MAX_EPISODES
from complexmcp.sim.clock import DaemonThreads
from complexmcp.store.database import Store
from complexmcp.store.records import Key, pack_episode

EPISODES_PATH = "/episodes"

_MAX_SEED = 2**63 - 1
_LOCK_WAIT_S = 120
_LINGER_S = 60
"""How long an ended episode's URL still answers, so that its client can disconnect cleanly."""


class Conflict(ScenarioError):
    """A campaign's episode cannot be played, since it is running or has been played."""


class StartRequest(BaseModel):
    """A request says which episode to start. A client posts it as the body."""

    model_config = ConfigDict(strict=True, extra="forbid")

    seed: int
    tools: int | None = None
    control: bool = False
    episode: int | None = None


@dataclass(frozen=True, slots=True)
class Assignment:
    """An assignment says what a client is to play, and where in the store it goes."""

    variant: Variant
    seed: int
    tools: int | None
    label: str
    memory_json: str | None = None

    @property
    def key(self) -> Key:
        size = self.tools or self.variant.compiled.scenario.tools or 0
        return Key(self.variant.key, self.seed, size, canonical(self.label), 0)

    @property
    def episode(self) -> int | None:
        """Return the episode's number in its campaign, or None if it is in none."""
        return self.variant.values.get(EPISODE)


class ServedRun:
    """A served run stores the episodes that MCP clients run on one scenario.

    `label` is the agent's name in the store. Without `out`, the store is temporary. `warn` is
    called with the reason whenever an episode gets no score.
    """

    def __init__(
        self,
        compiled: CompiledScenario,
        label: str,
        out: Path | None,
        *,
        real: bool,
        warn: Callable[[str], object],
    ) -> None:
        self.compiled, self.label, self.real = compiled, label, real
        self.unscored_seeds: list[int] = []
        self._warn = warn
        self._lock_file = out / "trials.lock" if out else ":memory:"
        self._variant_for = lru_cache(lambda n: Variant({EPISODE: n}, compile_episode(compiled, n)))
        self.store = Store(out)
        campaign = compiled.scenario.campaign
        if campaign and campaign.episode:
            raise ScenarioError(
                "campaign.episode: leave it out, since episodes are served in order"
            )
        if campaign and label.endswith(WIPED):
            raise ScenarioError(f'label: "{label}" is a label for a control; use --control')
        self._variant = self._variant_for(0) if campaign else Variant({}, compiled)
        self._declare(self._variant, label)

    def assign(self, asked: StartRequest) -> Assignment:
        """Return what to play. In a campaign, that is by default the first unplayed episode."""
        if abs(asked.seed) > _MAX_SEED:
            raise ScenarioError(f"seed: expected a whole number within {_MAX_SEED} of zero")
        label = self.label + WIPED if asked.control else self.label
        first = Assignment(self._variant, asked.seed, asked.tools, label)
        if not self.compiled.scenario.campaign:
            if asked.control or asked.episode is not None:
                raise ScenarioError("control and episode need a scenario with a campaign key")
            return first
        if asked.episode is not None and not asked.control:
            raise ScenarioError("episode: only the control may choose; the others go in order")
        if asked.episode is not None and not 0 <= asked.episode < MAX_EPISODES:
            raise ScenarioError(f"episode: expected 0 to {MAX_EPISODES - 1}, not {asked.episode}")
        before = None
        for number in range(MAX_EPISODES) if asked.episode is None else [asked.episode]:
            key = first.key._replace(variant=canonical({EPISODE: number}))
            if not self.store.has(key):
                memory_json = self.store.memory(before) if before and not asked.control else None
                return replace(first, variant=self._variant_for(number), memory_json=memory_json)
            before = key
        raise Conflict(f"{label} has already played episode {number} of seed {asked.seed}")

    def save(self, episode: Episode, assignment: Assignment) -> None:
        """Store the episode as its seed's next trial. Other processes may serve the same seed."""
        first, values = assignment.key, assignment.variant.values
        record = pack_episode(episode, first, values)
        with closing(sqlite3.connect(self._lock_file, timeout=_LOCK_WAIT_S)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            trials = (first._replace(trial=trial) for trial in count())
            key = next(each for each in trials if not self.store.has(each))
            if assignment.episode is not None:
                if key != first:
                    raise Conflict(f"another server stored its episode {assignment.episode} first")
                self._declare(assignment.variant, assignment.label)
            self.store.add([record if key == first else pack_episode(episode, key, values)])

    def _declare(self, variant: Variant, label: str) -> None:
        """Add a variant and a label to the store's header, or raise if they do not belong there."""
        header = build_header(Grid([variant], [], [], [], 0, {}), self.compiled.scenario)
        # Times on the two clocks cannot be compared, so one label keeps to one of them.
        identity = f"an MCP client on the {'real' if self.real else 'virtual'} clock"
        self.store.begin(mark_controls(replace(header, agents={label: identity})))

    def report_unscored(self, seed: int, why: object) -> None:
        """Record that a seed has no score, and warn with the reason in one line."""
        self.unscored_seeds.append(seed)
        self._warn(f"Seed {seed} has no score: {find_error_line(str(why))}")


class ServedEpisode:
    """A served episode starts at once, and a client drives it through `server`.

    `stored` is done once the episode has ended and is in the store. A campaign's episode is left
    unplayed if no client has called a tool, since its place in the series can be taken only once.
    """

    def __init__(self, run: ServedRun, assignment: Assignment) -> None:
        try:
            session, ended = start_session(
                assignment.variant.compiled,
                assignment.seed,
                assignment.tools,
                label=assignment.label,
                real=run.real,
                memory_json=assignment.memory_json,
            )
        except InfraError as error:
            run.report_unscored(assignment.seed, error)
            raise
        self._run, self.assignment = run, assignment
        self._should_store = True
        self.stored: Future[None] = DaemonThreads().submit(self._store, ended)
        self.server = EpisodeMcpServer(session, stored=self.stored)

    def close(self, *, keep: bool = True) -> None:
        """End the episode as `stalled` if it is still running, and wait until it is stored."""
        self._should_store = keep if self.assignment.episode is None else self.server.was_called
        self.server.session.close()
        wait([self.stored])

    def _store(self, ended: Future[Episode]) -> None:
        try:
            episode = ended.result()
            if self._should_store:
                self._run.save(episode, self.assignment)
            if episode.ended_by == "infra_error":
                self._run.report_unscored(self.assignment.seed, episode.error)
        except Exception as error:
            self._run.report_unscored(self.assignment.seed, error)


class CannotStart(RuntimeError):
    """The manager is at its cap of running episodes, or is shutting down."""


class EpisodeManager:
    """The manager starts episodes on an HTTP host at clients' request, and ends idle ones.

    It is a context manager. On exit, it ends and stores every episode that is still running.
    """

    def __init__(self, host: HttpHost, run: ServedRun, *, max_episodes: int, idle_s: float) -> None:
        self._host, self._run = host, run
        self._max_episodes, self._idle_s = max_episodes, idle_s
        self._episodes: dict[str, ServedEpisode] = {}
        self._unrequested: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._expiry = threading.Thread(target=self._expire, name="episode-expiry", daemon=True)

    def __enter__(self) -> Self:
        self._host.apps[EPISODES_PATH] = request_response(self._handle_start)
        self._expiry.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._expiry.join()
        for url in self._list_urls():
            self._remove(url)

    def start(self, asked: StartRequest) -> tuple[str, Assignment]:
        """Start an episode, and return its URL and what it is."""
        with self._lock:
            if self._closing.is_set():
                raise CannotStart("the server is shutting down")
            running = {url: each for url, each in self._episodes.items() if not each.stored.done()}
            assignment = self._run.assign(asked)
            for url, each in running.items() if assignment.episode is not None else ():
                if each.assignment.key != assignment.key:
                    continue
                if url not in self._unrequested or each.server.was_called:
                    raise Conflict(
                        f"episode {assignment.episode} of seed {asked.seed} is still running"
                    )
                self._unrequested.remove(url)
                self._host.mark_active(url)
                return url, assignment
            if len(running) >= self._max_episodes:
                raise CannotStart(
                    f"the cap of {self._max_episodes} running episodes has been reached"
                )
            episode = ServedEpisode(self._run, assignment)
            url = self._host.add(episode.server)
            self._episodes[url] = episode
        return url, assignment

    def offer(self, asked: StartRequest) -> tuple[str, Assignment]:
        """Start an episode that no client asked for. It is stored only if a client uses it."""
        url, assignment = self.start(asked)
        self._unrequested.add(url)
        return url, assignment

    async def _handle_start(self, request: Request) -> Response:
        if request.method != "POST":
            return refuse(405, 'POST {"seed": N} here to start an episode', {"Allow": "POST"})
        try:
            asked = StartRequest.model_validate_json(await request.body())
            url, assignment = await asyncio.to_thread(self.start, asked)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            return refuse(400, f"{first['loc'][0] if first['loc'] else 'body'}: {first['msg']}")
        except Conflict as error:
            return refuse(409, str(error))
        except (ScenarioError, ClientDisconnect) as error:
            return refuse(400, str(error))
        except CannotStart as error:
            return refuse(503, str(error), {"Retry-After": "1"})
        except InfraError:
            return refuse(500, "the episode could not start; the server's output says why")
        # The URL keeps the host name that this client used.
        url = str(request.url.replace(path=urlsplit(url).path, query=""))
        return JSONResponse({"url": url, **assignment.variant.values}, 201)

    def _expire(self) -> None:
        while not self._closing.wait(min(1.0, self._idle_s / 4)):
            for url in self._list_urls():
                over = self._episodes[url].stored.done()
                limit_s = min(self._idle_s, _LINGER_S) if over else self._idle_s
                if self._host.idle_s(url) > limit_s:
                    self._remove(url)

    def _list_urls(self) -> list[str]:
        with self._lock:
            return list(self._episodes)

    def _remove(self, url: str) -> None:
        self._episodes[url].close(keep=url not in self._unrequested or self._host.was_used(url))
        self._host.remove(url)
        with self._lock:
            del self._episodes[url]
