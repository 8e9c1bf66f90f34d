"""An agent that raises is scored like any that fails, so a sweep has to say that it did."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable

from complexmcp.store.rows import Record


class AgentCrashed(UserWarning):
    pass


class Crashes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def note(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.crash:
                self._counts[record.key.agent] += 1
                self._first.setdefault(record.key.agent, record.crash)

    def warn(self) -> None:
        for agent, count in self._counts.items():
            news = f"{json.loads(agent)} crashed in {count} of its episodes, first with "
            news += self._first[agent]  # The agent's own text must not drive the terminal.
            warnings.warn(news if news.isprintable() else ascii(news), AgentCrashed, stacklevel=4)
