"""The one real event loop on which every request runs, so that an episode's loop sees no socket."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

from complexmcp.clock import wall_time
from complexmcp.clock.loop import VirtualLoop

T = TypeVar("T")

_starting = threading.Lock()


@cache
def _loop_of(_process_id: int) -> asyncio.AbstractEventLoop:
    """A forked child inherits no threads, so it needs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="complexmcp-models", daemon=True).start()
    return loop


async def off_the_clocks(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` from any loop, with simulated time and `wall_s` stopped. It can be cancelled.

    Whether an attempt will fail is known only afterwards, so `wall_s` stops for all of them.
    """
    with _starting:
        background = _loop_of(os.getpid())
    with ExitStack() as stopped:
        if isinstance(loop := asyncio.get_running_loop(), VirtualLoop):
            loop.freeze()
            stopped.callback(loop.thaw)
        if wall := wall_time.current.get(None):
            stopped.enter_context(wall.paused())
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, background))
