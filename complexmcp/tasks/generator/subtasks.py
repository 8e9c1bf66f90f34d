"""A subtask is an opening, some hops over the type graph, and an ending."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

from complexmcp.core.errors import ScenarioError
from complexmcp.core.values import Leaf
from complexmcp.tasks.expressions import Expression, Ref, derive, lift
from complexmcp.tasks.functions import add_up, pick_highest, pick_lowest
from complexmcp.tasks.generator.builder import Recorded, Rejected, TaskBuilder
from complexmcp.tasks.generator.grammar import (
    Action,
    EntityType,
    Entry,
    Fact,
    Link,
    Subject,
    TypeGraph,
    list_entities,
)
from complexmcp.world.records import id_field, id_of

T = TypeVar("T")

HOPS = (0, 1, 1, 2, 2, 2, 3, 3)
WIDEST_FAN_OUT = 6
RECENT_ENTITIES = 8
MAX_SHARES = 1.5
LONGEST_PHRASE = 70
ASKING = ("Tell me {}.", "I need {}.", "Look up {}.", "Let me know {}.", "Report {}.")
FINDING = ("Find {}.", "Take {}.", "Track down {}.")
BEFORE = "before any change"


@dataclass(frozen=True, slots=True, eq=False)
class NumericResult:
    """A numeric result is a number that a subtask reports, on which a later one may depend."""

    item: int
    words: str
    value: Expression


@dataclass(frozen=True, slots=True)
class GenerationState:
    """The generation state holds what the subtasks so far have brought up."""

    entities: list[tuple[int, Subject]] = field(default_factory=list)
    """The entities that they found, each with its item's number and under its later wording."""
    results: list[NumericResult] = field(default_factory=list)
    tested: list[NumericResult] = field(default_factory=list)
    mentioned: dict[Leaf, None] = field(default_factory=dict)
    """The id of every record spoken of. Coming to one a second way would be a short cut."""
    tried: set[tuple[object, Leaf]] = field(default_factory=set)
    """The links, lists and facts that were tried on each record, whether or not they fitted."""


@dataclass(frozen=True, slots=True, eq=False)
class DependentOpening:
    """A dependent opening is a sentence that waits for an earlier item, or tests its number."""

    item: int
    sentence: str
    alone: str = ""
    """What to say instead, in a request without that item."""
    test: Expression | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Subtask:
    """A subtask is one item of a request, with its part of the plan."""

    text: str
    recorded: Recorded
    opening: DependentOpening | None
    entities: list[Subject]
    """The records that later items may refer to, under their later wording."""


def join_subtasks(texts: Sequence[str], greeting: str) -> str:
    if len(texts) == 1:
        return texts[0]
    items = (f"{number}. {text}" for number, text in enumerate(texts, start=1))
    return "\n".join([greeting, "", *items])


class SubtaskBuilder:
    """A subtask builder writes one subtask.

    No entity type comes up twice in a subtask, so "that order" can mean only one order.
    """

    def __init__(self, graph: TypeGraph, builder: TaskBuilder, state: GenerationState) -> None:
        self.graph = graph
        self.builder = builder
        self.state = state
        self.rng = builder.rng
        self.sentences: list[str] = []
        self.opening: DependentOpening | None = None
        self.kinds: list[EntityType] = []
        self.action_words = ""
        """What its action says, apart from naming its subjects."""
        self.action_values: list[Leaf] = []
        """What its action sends or asks for."""

    def write(self) -> Subtask:
        """Record a subtask's steps, or undo them and raise `Rejected`."""
        self.builder.begin_subtask()
        mark = self.builder.mark()
        text = self._do_or_undo(self._compose)
        entities = [each for item, each in self.state.entities if item == self.builder.item]
        return Subtask(text, self.builder.list_since(mark), self.opening, entities)

    def try_entry(self, entry: Entry) -> None:
        """Use one entry on some record, or raise `Rejected`."""
        self.builder.begin_subtask()
        entity, action = list_entities(entry)[0], entry if isinstance(entry, Action) else None
        subject = self._name(entity, action)
        match entry:
            case EntityType():
                if entity.read:
                    with self.builder.using(entity):
                        subject.look_up(entity.read, {}, None)
                if entity.search:
                    self._search(entity, entity.search, None)
            case Fact():
                self._ask(subject, entry)
            case Link() if entry.target is entity:
                raise Rejected("a link to its source's own kind is never taken")
            case Link() if entry in self.graph.links[entity]:
                self._hop(subject, entry)
            case Link():
                if not (facts := self.graph.facts[entry.target]):
                    raise Rejected("its target has no fact")
                self._fan_out(subject, entry, self.rng.pick(facts))
            case Action():
                self._act(subject, entry)

    def _attempt(self, part: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return self._do_or_undo(part, *arguments)
        except Rejected:
            return None

    def _do_or_undo(self, part: Callable[..., T], *arguments: Any) -> T:
        state = self.state
        mark = self.builder.mark(
            self.sentences, self.kinds, state.entities, state.results, state.tested, state.mentioned
        )
        try:
            return part(*arguments)
        except Rejected:
            self.builder.roll_back(mark)
            raise

    def _compose(self) -> str:
        with ExitStack() as blocks:
            subject, action = self._open(blocks)
            if action:
                self._act(subject, action)
            else:
                self._end(self._take_hops(subject))
        self.builder.end_subtask()
        if self.action_words:
            entities = self.state.entities
            entities[:] = [each for each in entities if self._is_usable(*each)]
        return " ".join(self.sentences)

    def _is_usable(self, item: int, earlier: Subject) -> bool:
        """Tell whether the action left an entity unchanged, and brought up no other of its kind."""
        table, key = earlier.entity.table, id_of(earlier.row)
        if item != self.builder.item:
            return not self.builder.wrote(table.name, key)
        rows = self.builder.world[table]
        return not (
            self.builder.wrote(table.name)
            or earlier.entity.noun.split()[-1] in self.action_words
            or any(isinstance(it, str) and it != key and rows.find(it) for it in self.action_values)
        )

    # Openings

    def _open(self, blocks: ExitStack) -> tuple[Subject, Action | None]:
        """Return the first subject, and the action that it was picked for, if any."""
        builder, rng, spare = self.builder, self.rng, self.builder.spare_chains
        recent = self.state.entities[-RECENT_ENTITIES:]
        found = [(item, earlier) for item, earlier in recent if self._can_go_on_from(earlier)]
        results = [each for each in self.state.results if each not in self.state.tested]
        if spare == 0:
            tails = builder.find_chain_ends()
            found = [(item, earlier) for item, earlier in found if item in tails]
            results = [result for result in results if result.item in tails]
        elif spare and builder.steps_left < 4 * spare:
            found, results = [], []
        if found and rng.chance(0.7):
            earlier = rng.pick(found)[1]
            self.kinds.append(earlier.entity)
            return earlier, None
        action = self._pick_opening_action()
        entity = action.entities[0] if action else self._pick_start()
        if results and rng.chance(0.75):
            return self._choose(entity, action, rng.pick(results), blocks), action
        if spare == 0:
            item = rng.pick(tails)
            blocks.enter_context(builder.after_subtask(item))
            self.opening = DependentOpening(item, f"Start on this only once item {item} is done.")
            self.sentences.append(self.opening.sentence)
        if entity.search and builder.steps_allowed > 1 and rng.chance(0.4):
            return self._search(entity, entity.search, action), action
        return self._name(entity, action), action

    def _pick_opening_action(self) -> Action | None:
        """Now and then pick an action, by preference one that uses an earlier subtask's entity."""
        by_server = self.graph.actions_by_server
        if not by_server or not self.rng.chance(0.28):
            return None
        found = {earlier.entity for _, earlier in self.state.entities}
        joins = [it for it in self.graph.joins if not found.isdisjoint(it.entities[1:])]
        if joins and self.rng.chance(0.5):
            by_server = self.graph.group_by_server(joins)
        return self.rng.pick(by_server[self._pick_server(by_server)])

    def _pick_start(self) -> EntityType:
        return self.rng.pick(self.graph.starts[self._pick_server(self.graph.starts)])

    def _pick_server(self, servers: Iterable[str]) -> str:
        """Pick the less used of two servers, however many entities each has."""
        names = list(servers)
        return min(
            self.rng.pick(names), self.rng.pick(names), key=self.builder.steps_on.__getitem__
        )

    def _is_overused(self, entity: EntityType) -> bool:
        """Tell whether the entity's server has had well over an equal share of the steps."""
        share = self.builder.steps / len(self.graph.starts)
        return self.builder.steps_on[self.graph.homes.get(entity, "")] > MAX_SHARES * share

    def _can_go_on_from(self, earlier: Subject) -> bool:
        links, key = self.graph.links[earlier.entity], earlier.id.value
        has_untried_link = any((link, key) not in self.state.tried for link in links)
        return has_untried_link and not self._is_overused(earlier.entity)

    def _name(self, entity: EntityType, action: Action | None = None) -> Subject:
        """Pick a record that the request gives by its id."""
        row, key = self._pick(entity, action)
        self.builder.stated[key] = None
        return self._make_subject(entity, lift(key), row, f"{entity.noun} {key}")

    def _search(self, entity: EntityType, tool: str, action: Action | None) -> Subject:
        row, _ = self._pick(entity, action)
        with self.builder.using(entity):
            name = getattr(row, entity.named_by)
            reply = self.builder.look_up(tool, lift(name), {})
            key = reply["items"].where(**{entity.named_by: name})[entity.key or id_field(row)]
        self.builder.stated[name] = None
        subject = self._make_subject(entity, key, row, f'the {entity.noun} called "{name}"')
        return self._remember(subject)

    def _choose(
        self, entity: EntityType, action: Action | None, result: NumericResult, blocks: ExitStack
    ) -> Subject:
        """Pick one of two records, depending on a number that an earlier subtask reports."""
        first, second = self._name(entity, action), self._name(entity, action)
        test, holds = self._make_comparison(result.value)
        self.state.tested.append(result)
        blocks.enter_context(self.builder.when(result.value))
        sentence = f"If {result.words} is {test}, take {first}; otherwise, {second}."
        due = first if holds else second
        self.opening = DependentOpening(result.item, sentence, f"Take {due}.", result.value)
        self.sentences.append(sentence)
        return due.called(f"that {entity.noun}")

    def _pick(self, entity: EntityType, action: Action | None) -> tuple[Any, Leaf]:
        def key_of(row: Any) -> Any:
            return getattr(row, entity.key) if entity.key else id_of(row)

        def is_new(key: Leaf) -> bool:
            return key not in self.state.mentioned and key not in self.builder.found

        where = action.where if action else bool
        with self.builder.using(action or entity):
            row = self.builder.pick(entity.table, lambda row: where(row) and is_new(key_of(row)))
        self.kinds.append(entity)
        self.state.mentioned[key := key_of(row)] = None
        return row, key

    # Hops

    def _take_hops(self, subject: Subject) -> Subject:
        """Follow some links, and leave a step for the ending.

        An earlier subtask's entity always takes a hop, since its own facts may all have been told.
        """
        is_earlier = any(earlier is subject for _, earlier in self.state.entities)
        for hop in range(max(self.rng.pick(HOPS), is_earlier)):
            if self.builder.steps_allowed < (1 if is_earlier and not hop else 2):
                break
            may_rank = self.builder.steps_allowed > 2 and self.rng.chance(0.25)
            if may_rank and (fan := self._pick_list(subject, self.graph.numbers)):
                subject = self._attempt(self._rank, subject, fan) or subject
            elif link := self._pick_link(subject, self.graph.links[subject.entity]):
                subject = self._attempt(self._hop, subject, link) or subject
        return subject

    def _pick_link(self, subject: Subject, links: Sequence[Link]) -> Link | None:
        key, tried = subject.id.value, self.state.tried
        links = [it for it in links if it.target not in self.kinds and (it, key) not in tried]
        links = [it for it in links if not self._is_overused(it.target)]
        if not links:
            return None
        # Of two links, take the one to the entity that fewer links lead to.
        drawn = self.rng.pick(links), self.rng.pick(links)
        link = min(drawn, key=lambda it: self.graph.links_into[it.target])
        tried.add((link, key))
        return link

    def _pick_list(
        self, subject: Subject, facts: Mapping[EntityType, list[Fact]]
    ) -> tuple[Link, Fact] | None:
        """Pick a list to fan out over, and which of these facts to look up for each member."""
        lists = [link for link in self.graph.lists[subject.entity] if facts[link.target]]
        link = self._pick_link(subject, lists)
        return (link, self.rng.pick(facts[link.target])) if link else None

    def _hop(self, subject: Subject, link: Link) -> Subject:
        key = self._read(subject, link)
        target = self._follow(link, key, self._word(link, subject))
        return self._remember(target) if _uses_noun(link) else target

    def _rank(self, subject: Subject, fan: tuple[Link, Fact]) -> Subject:
        link, fact = fan
        members, values = self._fan_out(subject, link, fact)
        pick, adjective = self.rng.pick(((pick_highest, "highest"), (pick_lowest, "lowest")))
        numbers = [each.value for each in values]
        if numbers.count(pick(numbers, numbers)) > 1:
            raise Rejected("a tie")
        key = derive(pick, [it.id for it in members], values)
        among = self._word(link, subject)
        self.sentences.append(f"Among {among}, pick the one with the {adjective} {fact.label}.")
        row = pick(members, numbers).row
        winner = self._make_subject(link.target, key, row, f"that {link.target.noun}")
        return self._remember(winner, "picked in") if _uses_noun(link) else winner

    def _fan_out(self, subject: Subject, link: Link, fact: Fact) -> tuple[list[Subject], list[Ref]]:
        keys = self._read(subject, link)
        if not isinstance(keys.value, list):
            raise ScenarioError(f"{link}: it must give a list of ids, not {keys.value!r}")
        if not 2 <= len(keys.value) <= min(WIDEST_FAN_OUT, self.builder.steps_allowed):
            raise Rejected("the list is too short or too long")
        members = [self._follow(link, key, "") for key in keys]
        return members, [self._read(member, fact) for member in members]

    def _follow(self, link: Link, key: Ref, words: str) -> Subject:
        entity = link.target
        if isinstance(key.value, list | dict):
            raise ScenarioError(f"{link}: it must give an id, not {key.value!r}")
        if key.value in self.state.mentioned:
            raise Rejected("that record has come up before")
        rows = self.builder.world[entity.table]
        if entity.key:
            with self.builder.using(entity):
                row = next((each for each in rows if getattr(each, entity.key) == key.value), None)
        else:
            row = rows.find(key.value)
        if row is None:
            raise Rejected("the link leads nowhere")
        self.kinds.append(entity)
        self.state.mentioned[key.value] = None
        return self._make_subject(entity, key, row, words)

    def _word(self, link: Link, subject: Subject) -> str:
        return link.words.replace("{}", self._shorten(subject, LONGEST_PHRASE).words)

    def _remember(self, subject: Subject, how: str = "from") -> Subject:
        item = self.builder.item
        earlier = subject.called(f"the {subject.entity.noun} {how} item {item}")
        self.state.entities.append((item, earlier))
        return subject

    # Endings

    def _end(self, subject: Subject) -> None:
        builder, rng = self.builder, self.rng
        may_list = builder.steps_allowed > 1 and rng.chance(0.5)
        fan = self._pick_list(subject, self.graph.facts) if may_list else None
        if fan is not None and self._attempt(self._report_list, subject, *fan):
            return
        actions = [it for it in self.graph.actions[subject.entity] if self._suits(it, subject)]
        if actions and builder.steps_allowed and rng.chance(0.5):
            can_test = builder.steps_allowed > 1 and self.graph.numbers[subject.entity]
            act = self._act_if if can_test and rng.chance(0.5) else self._act
            if self._attempt(act, subject, rng.pick(actions)):
                return
        self._report(subject)

    def _suits(self, action: Action, subject: Subject) -> bool:
        with self.builder.using(action):
            return bool(action.where(subject.row))

    def _report(self, subject: Subject) -> None:
        facts = self.graph.facts[subject.entity]
        chosen = self.rng.sample(facts, min(len(facts), self.rng.between(1, 2)))
        labels = [fact.label for fact in chosen if self._attempt(self._ask, subject, fact)]
        if not labels:
            if not self.builder.has_stepped:
                raise Rejected("there is nothing to ask")
            labels = [(subject.entity.key or "id").replace("_", " ")]
            self.builder.answer(_name_field(subject.entity, labels[0]), "id", subject.id)
        wanted = f"the {' and the '.join(labels)} of {self._shorten(subject, LONGEST_PHRASE)}"
        self.sentences.append(self.rng.pick(ASKING).format(wanted))

    def _ask(self, subject: Subject, fact: Fact) -> list[Ref]:
        if (fact, subject.id.value) in self.state.tried:
            raise Rejected("that was asked before")
        value = self._read(subject, fact)
        self.state.tried.add((fact, subject.id.value))
        self.builder.answer(_name_field(subject.entity, fact.label), fact.kind, value, fact.note)
        if fact.kind == "number":
            self._note_result(f"the {fact.label}", value)
        return [value]

    def _report_list(self, subject: Subject, link: Link, fact: Fact) -> bool:
        """Ask for a fact of each member of a list: their sum if that has a meaning, or all."""
        _, values = self._fan_out(subject, link, fact)
        name = _name_field(link.target, fact.label)
        if fact.adds_up:
            total = derive(add_up, values)
            self.builder.answer(f"{name}_sum", "number", total, fact.note)
            self._note_result("the sum", total)
            wanted = f"take the {fact.label} of each once, and give me the sum"
        else:
            self.builder.answer(f"{name}_list", fact.kind, values, fact.note)
            wanted = f"and list the {fact.label} of each, in any order and keeping any repeats"
        among = self._word(link, subject)
        self.sentences.append(f"Go through {among}, {wanted}.")
        return True

    def _note_result(self, words: str, value: Expression) -> None:
        item = self.builder.item
        self.state.results.append(
            NumericResult(item, f"{words} that you report for item {item}", value)
        )

    def _act(self, subject: Subject, action: Action) -> bool:
        order = self._perform(action, self._gather_subjects(self._shorten(subject), action))
        opening = self.rng.pick(("", "Please ", "Then " if self.sentences else ""))
        self.sentences.append(f"{opening}{order}." if opening else f"{_capitalise(order)}.")
        return True

    def _act_if(self, subject: Subject, action: Action) -> bool:
        """Order an action under a condition.

        The action is always tried, so that nothing but the number tells whether it is due.
        """
        subject, fact = self._shorten(subject), self.rng.pick(self.graph.numbers[subject.entity])
        [value] = self._ask(subject, fact)
        if not self.builder.has_stepped:
            raise Rejected("it would have a step, and so be kept, only when the action is due")
        test, holds = self._make_comparison(value)
        subjects = self._gather_subjects(subject, action)
        with self.builder.when(value):
            mark = self.builder.mark()
            order = self._perform(action, subjects)
            is_changed = self.builder.has_changed(value)
            self.builder.make_optional(mark, done=holds)
        wanted = f"the {fact.label} of {subject}"
        if is_changed:
            wanted += f", as it stands {BEFORE}"
            result = self.state.results.pop()
            self.state.results.append(replace(result, words=f"{result.words}, {BEFORE},"))
        self.sentences.append(self.rng.pick(ASKING).format(wanted))
        self.sentences.append(f"Only if that is {test}, {order}.")
        return True

    def _gather_subjects(self, subject: Subject, action: Action) -> list[Subject]:
        return [subject, *map(self._pick_partner, action.entities[1:])]

    def _perform(self, action: Action, subjects: list[Subject]) -> str:
        self.builder.begin_action()
        with self.builder.using(action):
            order = action.perform(self.builder, *subjects)
            if not (order and isinstance(order, str)):
                raise ScenarioError("it must return its order, as text")
        self.action_words, self.action_values = order, self.builder.list_action_values()
        for each in subjects:
            self.action_words = self.action_words.replace(each.words, "")
        return order.replace("that that ", "that this ")

    def _pick_partner(self, entity: EntityType) -> Subject:
        """Pick an action's other entity, if possible from an earlier subtask, to join the two."""
        if entity in self.kinds:
            raise Rejected("two entities of one type")
        if found := [earlier for _, earlier in self.state.entities if earlier.entity is entity]:
            self.kinds.append(entity)
            return self.rng.pick(found)
        return self._name(entity)

    # Shared by openings, hops and endings

    def _make_subject(self, entity: EntityType, key: Expression, row: Any, words: str) -> Subject:
        builder = self.builder

        def look_up(tool: str, given: Mapping[str, Any], field: str | None) -> Ref:
            is_read = tool == entity.read and not given
            held = builder.record_of(key, row, tool, field) if is_read else None
            return builder.look_up(tool, key, given) if held is None else held

        return Subject(entity, key, row, words, look_up, is_brief=not isinstance(key, Ref))

    def _read(self, subject: Subject, entry: Fact | Link) -> Ref:
        reading = entry.reading
        field = reading.at if isinstance(reading.at, str) else None
        with self.builder.using(entry):
            value = reading.within(subject.look_up(reading.tool, reading.given, field))
            if value.value in (None, "", []):
                raise Rejected("this record has no such value")
        if field and self.builder.was_told(subject.id.value, field, value):
            raise Rejected("an earlier reply holds it")
        return value

    def _shorten(self, subject: Subject, longest: int = 0) -> Subject:
        """Give a long phrase a sentence of its own, and say "that order" from then on."""
        if subject.is_brief or len(subject.words) <= longest:
            return subject
        self.sentences.append(self.rng.pick(FINDING).format(subject))
        return subject.called(f"that {subject.entity.noun}")

    def _make_comparison(self, number: Expression) -> tuple[str, bool]:
        """Return a comparison such as "above 120", and whether it holds, at even odds."""
        gap = max(1, round(abs(number.value) * self.rng.between(5, 40) / 100))
        bound = round(number.value) + self.rng.pick((-gap, gap))
        if bound <= 0 <= number.value:
            raise Rejected("anyone could tell whether it holds")
        if self.rng.chance(0.5):
            return f"above {bound}", number.value > bound
        return f"below {bound}", number.value < bound


@cache
def _uses_noun(link: Link) -> bool:
    """Tell whether a link's words name its target, so that "the order from item 1" finds it."""
    return bool(re.search(rf"\b{re.escape(link.target.noun)}(e?s)?\b", link.words))


@cache
def _name_field(entity: EntityType, label: str) -> str:
    """Return a name such as `order_total` or `support_ticket_subject_line`."""
    words = re.findall(r"\w+", f"{entity.noun} {label}".lower().replace("'s", ""))
    return "_".join(dict.fromkeys(words))


def _capitalise(words: str) -> str:
    return words[0].upper() + words[1:]
