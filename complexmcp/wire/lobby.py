"""Starts episodes on an HTTP host as clients ask for them, and clears them away."""

import asyncio
import threading
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import request_response

from complexmcp.errors import InfraError, ScenarioError
from complexmcp.wire.http_guard import refusal
from complexmcp.wire.http_host import HttpHost
from complexmcp.wire.served_run import ServedEpisode, ServedRun

PATH = "/episodes"
_LINGER_S = 60
"""An ended episode's URL still answers, so that its client can hang up in good order."""


class NoRoom(RuntimeError):
    """No episode can be started just now."""


class _Wish(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    seed: int
    tools: int | None = None


class Lobby:
    """A context manager, which on leaving ends and stores every episode that is still running."""

    def __init__(self, host: HttpHost, run: ServedRun, *, max_episodes: int, idle_s: float) -> None:
        self._host, self._run = host, run
        self._max_episodes, self._idle_s = max_episodes, idle_s
        self._episodes: dict[str, ServedEpisode] = {}
        self._offers: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._sweeper = threading.Thread(target=self._expire, name="lobby", daemon=True)

    def __enter__(self) -> Self:
        self._host.pages[PATH] = request_response(self._answer)
        self._sweeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._sweeper.join()
        for url in self._urls():
            self._clear(url)

    def start(self, seed: int, tools: int | None) -> str:
        """The new episode's URL."""
        with self._lock:
            if self._closing.is_set():
                raise NoRoom("the server is shutting down")
            running = sum(not each.stored.done() for each in self._episodes.values())
            if running >= self._max_episodes:
                raise NoRoom(f"the cap of {self._max_episodes} running episodes has been reached")
            episode = ServedEpisode(self._run, seed, tools)
            url = self._host.add(episode.facade)
            self._episodes[url] = episode
        return url

    def offer(self, seed: int, tools: int | None) -> str:
        """An episode that no client asked for. Unless one comes, it is nobody's failure."""
        url = self.start(seed, tools)
        self._offers.add(url)
        return url

    async def _answer(self, request: Request) -> Response:
        if request.method != "POST":
            return refusal(405, 'POST {"seed": N} here to start an episode', {"Allow": "POST"})
        try:
            wish = _Wish.model_validate_json(await request.body())
            url = await asyncio.to_thread(self.start, wish.seed, wish.tools)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            return refusal(400, f"{first['loc'][0] if first['loc'] else 'body'}: {first['msg']}")
        except (ScenarioError, ClientDisconnect) as error:
            return refusal(400, str(error))
        except NoRoom as error:
            return refusal(503, str(error), {"Retry-After": "1"})
        except InfraError:
            return refusal(500, "the episode could not start; the server's output says why")
        # By the name that this client knows us by.
        return JSONResponse(
            {"url": str(request.url.replace(path=urlsplit(url).path, query=""))}, 201
        )

    def _expire(self) -> None:
        while not self._closing.wait(min(1.0, self._idle_s / 4)):
            for url in self._urls():
                over = self._episodes[url].stored.done()
                patience_s = min(self._idle_s, _LINGER_S) if over else self._idle_s
                if self._host.idle_s(url) > patience_s:
                    self._clear(url)

    def _urls(self) -> list[str]:
        with self._lock:
            return list(self._episodes)

    def _clear(self, url: str) -> None:
        self._episodes[url].close(keep=url not in self._offers or self._host.was_visited(url))
        self._host.remove(url)
        with self._lock:
            del self._episodes[url]
