"""A bound on the HTTP replies that the SDK reads whole. It bounds an event stream's itself."""

from collections.abc import AsyncIterator, Callable

import httpx2

from complexmcp.wire.server_process import MAX_LINE_BYTES


async def bound_reply(fail: Callable[[str], object], response: httpx2.Response) -> None:
    """A client's hook for each response. The SDK would drop the cause, so `fail` is told it."""
    streamed = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not streamed and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Bounded(response.stream, fail)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, fail: Callable[[str], object]) -> None:
        self._body = body
        self._fail = fail

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_LINE_BYTES
        async for chunk in self._body:
            if (room := room - len(chunk)) < 0:
                self._fail(problem := f"sent a message of more than {MAX_LINE_BYTES >> 20} MiB")
                raise ValueError(problem)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
