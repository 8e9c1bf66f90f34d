"""The planner's dealings with the registry: search, call, wait, and look again."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from complexmcp.agent import AgentUnderTest, DynamicToolRegistry, TaskSolution
from complexmcp.baselines.planner.chain import Chain, Target
from complexmcp.baselines.planner.question import CannotTell, Question, Wanted, understand
from complexmcp.baselines.planner.readers import Reader, plain, reader_of, things_in
from complexmcp.baselines.replies import announced_wait_s, backoff_s, is_stale, status_of
from complexmcp.tool_spec import ToolListChange, ToolResult
from complexmcp.values import Json

T = TypeVar("T")

_SEARCH_WIDTHS = (3, 8, 24)
_PATIENCE_S = 600
_TRIES_A_TURN = 3


class Planner(AgentUnderTest):
    """Picks tools by search, chains them by their schemas, backs off and lists again.

    It answers look-ups. To a write, a sum or an ambiguity it says `blocked`.
    """

    question: Question
    chain: Chain

    def __init__(self, tool_registry: DynamicToolRegistry) -> None:
        super().__init__(tool_registry)
        self.readers: dict[str, Reader] = {}
        self.gone: dict[str, None] = {}
        self.trusted: dict[tuple[str | None, ...], str] = {}
        self.failures: Counter[str] = Counter()
        self.refused: list[Reader] = []
        self.retired: list[str] = []

    async def solve_task(self, task_description: str) -> TaskSolution:
        try:
            self.question = understand(task_description)
            self.chain = Chain(self.question)
            self.tools.subscribe(self.hear)
            return TaskSolution(await self.answer())
        except CannotTell:
            return TaskSolution(status="blocked")

    async def answer(self) -> dict[str, Json]:
        """Every field is planned before the first call, so that a lost cause costs none."""
        self.search(" ".join([*self.question.lead_in, "id"]), _SEARCH_WIDTHS[0])
        targets: dict[Wanted, Target] = {}
        for wanted in self.question.wanted:
            target = self.explore(wanted, partial(self.chain.meaning, wanted))
            if target is None:
                raise CannotTell
            targets[wanted] = target
        answer: dict[str, Json] = {}
        for wanted in sorted(targets, key=lambda each: each.only_if is not None):
            applies = not wanted.only_if or self.chain.is_in_state(wanted.only_if)
            answer[wanted.name] = await self.find(wanted, targets[wanted]) if applies else None
        return answer

    async def find(self, wanted: Wanted, target: Target) -> Json:
        setbacks = 0
        while target not in self.chain.known:
            reader = self.explore(wanted, partial(self.chain.next_reader, target))
            error = await self.read(reader) if reader else None
            if reader and not error:
                setbacks = 0
                continue
            if not reader and not self.gone:
                raise CannotTell
            setbacks += 1
            wait_s = (announced_wait_s(error) if error else 0) or backoff_s(setbacks)
            if self.tools.now + wait_s > _PATIENCE_S:
                raise CannotTell
            await asyncio.sleep(wait_s)
            for name in list(self.gone):
                self.look_again(name)
        value = self.chain.known[target]
        if wanted.kind == "number" and isinstance(value, str):
            try:
                return float(value)
            except ValueError:
                raise CannotTell from None
        return value

    async def read(self, reader: Reader) -> ToolResult | None:
        """Learn the reader's record, or return its error. A search is read to its last page."""
        self.trusted.setdefault(reader.shape, reader.name)
        arguments = {reader.argument: self.chain.input_for(reader)}
        records: list[dict[str, Json]] = []
        while not (result := await self.tools.call(reader.name, arguments)).is_error:
            if is_stale(result):
                return result
            reply = plain(result.data)
            records += map(plain, reply.get(reader.rows, ())) if reader.rows else [reply]
            if reader.takes or not reader.pager or not reply.get(f"next_{reader.pager}"):
                self.chain.learn(reader, records)
                return None
            arguments[reader.pager] = reply[f"next_{reader.pager}"]
        self.failures[reader.name] += 1
        status = status_of(result) or 500
        if status == 410:
            self.retired.append(reader.name)
        elif status < 500 and status not in (408, 429):
            self.look_again(reader.name)
            if self.readers.get(reader.name) == reader:
                # Once may be a change that was undone while the call was on its way.
                if reader in self.refused:
                    raise CannotTell
                self.refused.append(reader)
        return result

    def explore(self, wanted: Wanted, attempt: Callable[[list[Reader]], T | None]) -> T | None:
        """Search ever more widely, back from the field and on from the things within reach."""
        if found := attempt(self.choices()):
            return found
        for width in _SEARCH_WIDTHS:
            queries = [wanted.name, " ".join(self.question.lead_in)]
            for query in queries:
                self.search(query, width)
                if found := attempt(readers := self.choices()):
                    return found
                for *_, reader in self.chain.routes(readers):
                    things = filter(self.question.mentions, things_in(reader.keys))
                    queries += [new for each in things if (new := f"{each} id") not in queries]
        return None

    def choices(self) -> list[Reader]:
        """The readers that may be used, best first. One that keeps failing loses its turn."""
        prose = self.question.prose.lower()
        readers = [
            each
            for each in self.readers.values()
            if each.name not in self.retired
            and all(mark in prose for mark in each.elsewhere)
            and (each.mirrors or self.trusted.get(each.shape, each.name) == each.name)
        ]
        readers.sort(
            key=lambda each: (
                -len(each.elsewhere),
                self.failures[each.name] // _TRIES_A_TURN,
                each.mirrors,
                len(each.words - self.question.words) - 2 * len(each.words & self.question.words),
            )
        )
        self.chain.start(readers)
        return readers

    def search(self, query: str, width: int) -> None:
        for spec in self.tools.search(query, width):
            if reader := reader_of(spec):
                self.readers[spec.name] = reader
                self.gone.pop(spec.name, None)

    def look_again(self, name: str) -> None:
        self.readers.pop(name, None)
        self.gone[name] = None
        self.search(name, 1)

    def hear(self, change: ToolListChange) -> None:
        for name in (*change.removed, *change.changed):
            if name in self.readers:
                self.look_again(name)
