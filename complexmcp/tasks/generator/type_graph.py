"""All the phrasebooks of a catalogue as one graph, indexed by the thing that an entry starts at."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from complexmcp.errors import ScenarioError
from complexmcp.tasks.generator.phrasebook import Phrasebook, Thing

if TYPE_CHECKING:
    import networkx as nx

Entry = TypeVar("Entry")


class TypeGraph:
    def __init__(self, books: Iterable[Phrasebook]) -> None:
        books = list(books)
        self.things = [thing for book in books for thing in book.things]
        nouns = [thing.noun for thing in self.things]
        if twice := next((noun for noun in nouns if nouns.count(noun) > 1), None):
            raise ScenarioError(f'two things in the phrasebooks are called "{twice}"')
        self.facts = self._index((book.facts for book in books), lambda it: it.reading.source)
        self.links = self._index((book.links for book in books), lambda it: it.reading.source)
        self.lists = self._index((book.lists for book in books), lambda it: it.reading.source)
        self.actions = self._index((book.actions for book in books), lambda it: it.things[0])
        self.numbers = {
            thing: [fact for fact in facts if fact.kind == "number"]
            for thing, facts in self.facts.items()
        }
        self.all_actions = [action for book in books for action in book.actions]
        self.starts = [
            thing
            for thing in self.things
            for _ in (*self.facts[thing][:1], *self.links[thing], *self.lists[thing])
        ]
        """Each thing once for every way on from it, so that walks seldom start in a dead end."""
        if not self.starts:
            raise ScenarioError("no phrasebook has a fact or a link, so no task can be generated")

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Nodes are nouns. An edge's `kind` is link, list, or action for one that joins two."""
        import networkx as nx

        graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        for thing in self.things:
            graph.add_node(thing.noun, table=thing.table.name)
            for kind, links in (("link", self.links), ("list", self.lists)):
                for link in links[thing]:
                    graph.add_edge(thing.noun, link.target.noun, kind=kind, tool=link.reading.tool)
            for action in self.actions[thing]:
                for other in action.things[1:]:
                    graph.add_edge(thing.noun, other.noun, kind="action")
        return graph

    def _index(
        self, groups: Iterable[list[Entry]], start: Callable[[Entry], Thing]
    ) -> dict[Thing, list[Entry]]:
        index: dict[Thing, list[Entry]] = {thing: [] for thing in self.things}
        for group in groups:
            for entry in group:
                index[start(entry)].append(entry)
        return index
