"""What a task's description asks, as far as a little English grammar can tell."""

import re
from dataclasses import dataclass

from complexmcp.registry.search import terms

ID = re.compile(r"\b([A-Z]{2,})-\d+\b")
NEWEST = r"(?:latest|newest|most recent)"

_NAME = re.compile(r'"([^"]+)"|([\w-]+\.\w+)|(?<=[a-z,] )([A-Z][\w.\'-]*\w(?: [A-Z][\w\'-]+)*)')
_FIELD = re.compile(r'"(\w+)" \(([^,)]+)(?:, ([^)]*))?\)')
# A clause that opens with a verb and its object, as in "Approve it" or "and close the".
_COMMAND = re.compile(
    r"(?:^|[.?!,;] |\b(?:and|then|[Pp]lease) )(?=(\w+) (?:up )?"
    r"(?:it|its|them|their|the|this|that|an?|every|all|(?:\w+ ){0,2}[A-Z]{2,}-\d+)\b)"
)
_HARMLESS = re.compile(
    r"find|look|get|give|tell|show|check|read|what|which|who|whose|when|where|how|is|are|was|has"
    r"|does|did|if|and|then|please|also|for|in|of|on|about|our|my|the|an?|i|we"
)
_BEYOND_LOOK_UP = re.compile(
    r"\b(?:in all|sum|average|combined|altogether|each|every|previous|other|before|after)\b"
    rf"|{NEWEST} \w+ (?:that|which|with|in|from)\b"
)


class CannotTell(Exception):
    """To go on would be to guess."""


@dataclass(frozen=True, slots=True)
class Wanted:
    """A field of the answer. It is null unless some record is in the state `only_if`."""

    name: str
    kind: str
    note: str
    only_if: str | None


@dataclass(frozen=True, slots=True)
class Question:
    prose: str
    words: frozenset[str]
    wanted: tuple[Wanted, ...]
    subject: str
    """The id or the name from which the look-up starts."""
    lead_in: tuple[str, ...]
    """The words just before the subject, which say what it is."""
    newest: tuple[str, ...]
    """The word after each "latest"."""

    def mentions(self, thing: str) -> bool:
        return self.words.issuperset(terms(thing))

    def wants_newest(self, thing: str) -> bool:
        return not set(self.newest).isdisjoint(terms(thing))


def understand(description: str) -> Question:
    """Raises `CannotTell` unless this is a look-up of single values, from one subject."""
    prose, _, form = description.rpartition("\n\n")
    wanted = tuple(_wanted(*each) for each in _FIELD.findall(form))
    mentions = list(ID.finditer(prose)) or list(_NAME.finditer(prose))
    if (
        len({each[0] for each in mentions}) != 1
        or not wanted
        or any(each.kind.startswith("list") for each in wanted)
        or not all(_HARMLESS.fullmatch(verb.lower()) for verb in _COMMAND.findall(prose))
        or _BEYOND_LOOK_UP.search(prose)
    ):
        raise CannotTell
    return Question(
        prose,
        frozenset(terms(prose)),
        wanted,
        mentions[0][0].strip('"'),
        tuple(terms(prose[: mentions[0].start()])[-2:]),
        tuple(terms(" ".join(re.findall(rf"{NEWEST} (\w+)", prose)))),
    )


def _wanted(name: str, kind: str, note: str) -> Wanted:
    condition = re.search(r"null (?:unless|if .*\bnot) .*?(\w+)$", note)
    return Wanted(name, kind, note, condition[1] if condition else None)
