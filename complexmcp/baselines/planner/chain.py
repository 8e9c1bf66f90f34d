"""What is known so far, and which tool leads on from it to a field of the answer."""

from collections.abc import Sequence
from typing import NamedTuple

from complexmcp.baselines.planner.question import ID, CannotTell, Question, Wanted
from complexmcp.baselines.planner.readers import Reader, things_in
from complexmcp.registry.search import terms
from complexmcp.values import Json


class Target(NamedTuple):
    thing: str
    key: str


class Chain:
    """Holds one record of each thing: the one nearest to the question's subject."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.known: dict[Target, Json] = {}
        self._states: dict[Target, tuple[str, ...]] = {}

    def start(self, readers: Sequence[Reader]) -> None:
        """An id is known for what it is by the examples in the arguments' descriptions."""
        if self.known or not (found := ID.fullmatch(self.question.subject)):
            return
        things = [each.takes for each in readers if each.takes and each.prefix == found[1]]
        if thing := next(filter(self.question.mentions, things), None):
            if self.question.wants_newest(thing):
                raise CannotTell
            self.known[_id_of(thing)] = found[0]

    def routes(self, readers: Sequence[Reader]) -> list[list[Reader]]:
        """The shortest way to call each reader, by things that the question mentions."""
        ways: dict[str | None, list[Reader]] = {
            each.thing: [] for each in self.known if each == _id_of(each.thing)
        }
        ways = ways or {None: []}
        usable = [each for each in readers if self._is_usable(each)]
        routes, queue = [], list(ways)
        for thing in queue:
            for reader in usable:
                if reader.takes == thing:
                    routes.append([*ways[thing], reader])
                    for reached in self._leads_to(reader):
                        if reached not in ways:
                            ways[reached] = routes[-1]
                            queue.append(reached)
        return routes

    def _is_usable(self, reader: Reader) -> bool:
        question = self.question
        if not reader.takes:
            return terms(reader.gives)[-1] in question.lead_in and not ID.match(question.subject)
        if not question.mentions(reader.takes):
            return False
        if reader.takes != reader.gives and question.wants_newest(reader.gives):
            return reader.newest_first if reader.rows else "latest" in reader.words
        return not reader.rows

    def _leads_to(self, reader: Reader) -> list[str]:
        """A record that points to an X does not say that it is the latest X."""
        return [
            thing
            for thing in things_in(reader.keys)
            if thing == reader.gives or not self.question.wants_newest(thing)
        ]

    def _targets(self, reader: Reader) -> list[Target]:
        values = [Target(reader.gives, key) for key in reader.keys if not key.endswith("_id")]
        return [*values, *map(_id_of, self._leads_to(reader))]

    def meaning(self, wanted: Wanted, readers: Sequence[Reader]) -> Target | None:
        """The value that accounts for every word of the field's name, if just one does best."""
        asked = set(terms(wanted.name)) - ({"latest", "newest"} if self.question.newest else set())
        noted = set(terms(wanted.note))
        things = {word for each in readers for word in terms(" ".join(things_in(each.keys)))}
        fits: dict[Target, tuple[bool, int, bool]] = {}
        for *_, reader in self.routes(readers):
            for target in self._targets(reader):
                if not asked.issuperset(key := terms(target.key)):
                    continue
                thing = set(terms(target.thing))
                rest = asked - thing - set(key)
                # A description may have a synonym for its thing, but not another thing's name.
                if rest <= reader.words - things:
                    fits[target] = (not rest, len(key), thing <= asked | noted)
        best = [target for target, fit in fits.items() if fit == max(fits.values())]
        return best[0] if len(best) == 1 else None

    def next_reader(self, target: Target, readers: Sequence[Reader]) -> Reader | None:
        routes = self.routes(readers)
        return next((route[0] for route in routes if target in self._targets(route[-1])), None)

    def input_for(self, reader: Reader) -> str:
        value = self.known[_id_of(reader.takes)] if reader.takes else self.question.subject
        if not isinstance(value, str):
            raise CannotTell
        return value

    def learn(self, reader: Reader, records: list[dict[str, Json]]) -> None:
        if not reader.takes:
            records = [each for each in records if any(map(self._is_subject, each.values()))]
        if not records or (len(records) > 1 and not reader.takes):
            raise CannotTell
        for target in self._targets(reader):
            if target.key not in records[0]:
                raise CannotTell
            self.known.setdefault(target, records[0][target.key])
            self._states.setdefault(target, reader.keys[target.key])

    def _is_subject(self, value: Json) -> bool:
        """The whole value, or the last part of a path."""
        return f"/{value}".casefold().endswith(f"/{self.question.subject.casefold()}")

    def is_in_state(self, state: str) -> bool:
        holders = [target for target, states in self._states.items() if state in states]
        if not holders:
            raise CannotTell
        return bool(self.known[holders[0]] == state)


def _id_of(thing: str) -> Target:
    return Target(thing, f"{thing}_id")
