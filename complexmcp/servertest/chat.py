"""`complexmcp chat` holds one conversation with one model, over all the servers."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import BinaryIO

from complexmcp.core.errors import EndEpisode, InfraError, ScenarioError
from complexmcp.llm.conversation import Conversation
from complexmcp.llm.models import ContextOverflow, ModelRefusal, TruncatedReply
from complexmcp.servertest.config import Config, ModelEntry, collect_secrets, open_entry
from complexmcp.servertest.targets import Target
from complexmcp.servertest.tools import (
    CallbackHooks,
    CallPrinter,
    ServerTools,
    sanitise,
)
from complexmcp.terminal.output import warn

_QUIT_WORDS = ("quit", "q", "exit")


def run_chat(
    config: Config,
    entry: ModelEntry,
    targets: Sequence[Target],
    *,
    max_turns: int,
    cache: bool,
    verbose: bool,
) -> bool:
    """Answer the queries on standard input, and return whether nothing went wrong."""
    model, secrets = open_entry(entry, config), collect_secrets([entry, *config.models()], config)
    printer = CallPrinter(targets, verbose=verbose or config.preferences.debug, briefly=True)
    failures: list[str] = []

    def report(cause: str) -> None:
        failures.append(cause)
        warn(cause)

    tools = ServerTools(
        targets, entry.provider, secrets, on_call=printer.print_call, on_failure=report
    )
    begin = partial(
        Conversation,
        model,
        tools=tools.specs,
        call=tools.call,
        instructions=entry.system_prompt or "",
        hooks=CallbackHooks(printer.print_turn, printer.print_call),
        keep_images=entry.keep_images,
        max_turns=max_turns,
    )
    with tools, asyncio.Runner() as runner:
        if not tools.running:
            return False
        warn(f"{entry.title}, with {len(tools.specs())} tools from {', '.join(tools.running)}")
        examples = [query for target in targets for query in target.preferences.queries]
        queries = (
            _read_typed_queries(examples)
            if sys.stdin.isatty()
            else _read_piped_queries(sys.stdin.buffer)
        )
        chat = Chat(begin, tools, runner, cache=cache)
        _answer_queries(queries, lambda query: secrets.redact_reply(chat.ask(query)), report)
    return not failures


class Unanswered(Exception):
    """The query got no answer, but the next one may."""


class Chat:
    """A chat answers queries in turn, and first restarts any server that has died or hung.

    Args:
        begin: Makes a conversation with no past.
        cache: Whether a list of tools stands until its server says that it has changed.
    """

    def __init__(
        self,
        begin: Callable[[], Conversation],
        tools: ServerTools,
        runner: asyncio.Runner,
        *,
        cache: bool,
    ) -> None:
        self._begin = begin
        self._tools = tools
        self._runner = runner
        self._cache = cache
        self._conversation = begin()

    def ask(self, query: str) -> str:
        if not self._cache:
            self._tools.refresh()
        self._tools.restart_lost()
        try:
            return self._runner.run(self._conversation.ask(query))
        except ContextOverflow as error:
            self._conversation = self._begin()  # Or every later query would overflow too.
            raise Unanswered(f"{error}; the conversation starts afresh") from None
        except (InfraError, ModelRefusal, TruncatedReply) as error:
            raise Unanswered(str(error)) from None
        except EndEpisode:
            raise Unanswered("the model was still calling tools at --max-turns") from None


def _answer_queries(
    queries: Iterator[str], ask: Callable[[str], str], report: Callable[[str], None]
) -> None:
    for query in takewhile(lambda query: query.lower() not in _QUIT_WORDS, queries):
        try:
            print(sanitise(ask(query)), flush=True)
        except Unanswered as why:
            report(f"No answer: {why}")
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
            warn("Interrupted.")


def _read_typed_queries(examples: Sequence[str]) -> Iterator[str]:
    """Yield the queries typed at a prompt. As in mcp-chat, an empty line takes the next example."""
    with suppress(ImportError):
        import readline  # noqa: F401 (which gives `input` its line editing)

    left = list(dict.fromkeys(examples))
    warn("Type quit to end." + (" Press Enter alone for the next of these:" if left else ""))
    for example in left:
        warn(f"  {example}")
    while True:
        try:
            query = input("\nQuery: ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if not query and left:
            warn(query := left.pop(0))
        if query:
            yield query


def _read_piped_queries(stream: BinaryIO) -> Iterator[str]:
    """Yield each line that is not blank, as soon as it arrives."""
    lines = (line for chunk in stream for line in chunk.splitlines())
    for number, line in enumerate(lines, start=1):
        try:
            query = line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise ScenarioError(f"line {number} of the queries is not UTF-8 text") from None
        if query:
            yield query
