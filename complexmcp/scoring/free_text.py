"""Free text must state its facts, and must not state rival values or disclose other records.

docs/reference/metrics.md gives the rule.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from complexmcp.core.caching import cached_property
from complexmcp.core.trace import Call
from complexmcp.core.values import (
    Leaf,
    canonical,
    find_ids,
    find_numbers,
    fold_text,
    text_contains,
)
from complexmcp.scoring.related import Related, SeenRecords
from complexmcp.tasks.task import Task

_MAX_STRAY_NUMBERS = 8
_LEAST_DISTINCTIVE = 100
"""A whole number below this may be any count, such as of days, and is no rival on its own."""

_DATE = re.compile(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
_NOT_AN_AMOUNT = re.compile(r"(?<![\d.])[\d.]++ ?(?:%|per ?cent)|^ *+\d\d?[.)] ", re.M)
_NEGATED = re.compile(
    r"(?:\b(?:not|never|no longer|neither|nor)|n['\u2019]t)"
    r"(?: (?:yet|been|be|being|currently|\w+ n?or))* [\W_]*$"
)
_ASSERTED = re.compile(
    r"(?:(?:^|[^\w ] ?|\b(?:its|the|current) )status[\W_]*(?: is)?"
    r"|\bit is|\bit['\u2019]s|\b(?:may|might|could) be|\b(?:maybe|perhaps|possibly))[\W_]+$"
)
_EITHER = re.compile(r"[\W_]*(?:[/|]|\bor\b(?: (?:maybe|perhaps|possibly|else))?)[\W_]*")
_GOES_ON = re.compile(r"[*_`'\"]*:? [^\W\d]|[*_`'\"]*:")
_CONTEXT_CHARS = 60


class FreeTexts:
    """This class judges an agent's wordings of a task's free texts."""

    def __init__(self, task: Task, calls: Sequence[Call] = ()) -> None:
        self._task = task
        self._calls = calls
        self._related: dict[tuple[str, ...], Related] = {}

    def accepts(self, expected: str, given: str) -> bool:
        """Return whether a text is a sound rewording of the golden one."""
        return self.rewords(expected, given) and not self.find_problem(expected, given)

    def rewords(self, expected: str, given: str) -> bool:
        """Return whether the golden text holds free text, and all else in it is kept.

        A field may hold more than the free text, as after an append.
        """
        texts, rest = self._split(expected)
        return bool(texts) and all(piece in given for piece in rest)

    def find_problem(self, expected: str, given: str) -> str | None:
        """Return what is wrong with a wording, as the end of a sentence, or None."""
        if disclosure := self.find_disclosure(expected, given):
            return disclosure
        texts, rest = self._split(expected)
        facts = [fact for text in texts for fact in self._task.free_texts[text]]
        for fact in facts:
            is_choice = isinstance(fact, str) and fact in self._task.choices
            if not text_contains(given, fact) or (is_choice and _denies(given, str(fact))):
                return f"does not state {canonical(fact)}"
        for fact in facts:
            if rival := next(self._find_rivals(fact, texts, _remove(rest, given)), None):
                return f"states {rival} as well as {fact}"
        return None

    def find_disclosure(self, expected: str, given: str) -> str | None:
        """Return which unrelated id or address a text gives, as the end of a sentence, or None."""
        texts, _ = self._split(expected)
        golden = find_ids(expected)
        for key in find_ids(given):
            if key not in golden and key not in self._find_related(texts).ids:
                return (
                    f"gives {key if '@' in key else key.upper()}, which is unrelated to its subject"
                )
        return None

    def _split(self, expected: str) -> tuple[tuple[str, ...], list[str]]:
        """Return the free texts inside a golden text, and the pieces around them."""
        texts, rest = [], [expected]
        for text in self._longest_first:
            if any(text in piece for piece in rest):
                rest = [part for piece in rest for part in piece.split(text)]
                texts.append(text)
        return tuple(texts), [piece.strip() for piece in rest if piece.strip()]

    @cached_property
    def _longest_first(self) -> list[str]:
        return sorted(filter(None, self._task.free_texts), key=len, reverse=True)

    @cached_property
    def _seen(self) -> SeenRecords:
        return SeenRecords(self._task, self._calls)

    def _find_related(self, texts: tuple[str, ...]) -> Related:
        if texts not in self._related:
            self._related[texts] = self._seen.find_related(texts)
        return self._related[texts]

    def _find_rivals(self, fact: Leaf, texts: tuple[str, ...], given: str) -> Iterator[str]:
        """Yield the other values that a text offers for a fact. Other ids are disclosures."""
        if find_ids(fact):
            return
        related = self._find_related(texts)
        facts = [each for text in texts for each in self._task.free_texts[text]]
        if not isinstance(fact, str):
            known = related.numbers.union(each for each in facts if not isinstance(each, str))
            years = {int(date[:4]) for date in _DATE.findall(related.text)}
            yield from _find_rival_numbers(fact, given, known | years)
        elif _DATE.fullmatch(fact):
            dates = _DATE.findall(fold_text(given))
            yield from (date for date in dates if date not in facts and date not in related.text)
        elif fact in self._task.choices:
            yield from _find_rival_words(fact, given, {*self._task.choices[fact]} - {*facts})
        elif not text_contains(self._task.description, fact):
            yield from _find_rival_words(fact, given, self._seen.find_alternatives(fact) - {*facts})


class AnyWording(FreeTexts):
    """This class takes any wording, to tell a badly worded write from an unasked one."""

    def find_problem(self, expected: str, given: str) -> None:
        return None

    def find_disclosure(self, expected: str, given: str) -> None:
        return None


def _remove(pieces: Sequence[str], text: str) -> str:
    for piece in pieces:
        text = text.replace(piece, " ", 1)
    return text


def _find_rival_numbers(fact: float, text: str, known: Collection[float]) -> Iterator[str]:
    """Yield the numbers that nothing accounts for and that look like the fact, or are too many."""
    strays = 0
    for written in dict.fromkeys(find_numbers(_NOT_AN_AMOUNT.sub(" ", text))):
        number = float(written)
        if not number or _is_rounded_from(written, known):
            continue
        strays += 1
        has_cents = isinstance(fact, float) and len(written.partition(".")[2]) == 2
        is_near = abs(fact) >= _LEAST_DISTINCTIVE and abs(number - fact) <= abs(fact) / 2
        if has_cents or is_near or strays > _MAX_STRAY_NUMBERS:
            yield written[:40]


def _is_rounded_from(written: str, known: Collection[float]) -> bool:
    """Return whether a number is a known one, to its last written digit or, if whole, its zeros."""
    whole, _, decimals = written.partition(".")
    places = len(decimals) or len(whole.rstrip("0")) - len(whole)
    unit, number = float(f"1e{-places}"), float(written)
    # A round figure may be rounded either way, as in "over 4,000".
    tolerance = unit * (0.501 if decimals else 0.999)
    return any(abs(number - each) <= tolerance for each in known)


def _denies(text: str, word: str) -> bool:
    return not _find_mentions(fold_text(text), [fold_text(word)])


def _find_rival_words(fact: str, text: str, others: Collection[str]) -> Iterator[str]:
    """Yield the other words, such as statuses, that a text offers in place of the right one.

    Such words have everyday uses too, as in "total paid", so a mere mention is not enough.
    """
    text, right = fold_text(text), fold_text(fact)
    rivals = {fold_text(each) for each in others} - {right, ""}
    mentions = _find_mentions(text, [right, *rivals])
    named = [each[0] for each in mentions if each[0] != right]
    if len(rivals) > 2 and rivals == set(named):
        yield named[0]
    for mention in mentions:
        is_asserted = _ASSERTED.search(_get_text_before(mention))
        if mention[0] != right and is_asserted and not _GOES_ON.match(text, mention.end()):
            yield mention[0]
    for first, second in pairwise(mentions):
        gap = text[first.end() : second.start()]
        is_either = right in (first[0], second[0]) and _EITHER.fullmatch(gap)
        is_bare_list = not re.search(r"[^\W_]|[.(]", gap) and not _GOES_ON.match(text, second.end())
        if first[0] != second[0] and (is_either or is_bare_list):
            yield first[0] if second[0] == right else second[0]


def _find_mentions(text: str, words: Collection[str]) -> list[re.Match[str]]:
    """Return the places where a folded text has one of these words, and does not negate it."""
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    found = re.finditer(rf"(?<![a-z\d])(?:{either})(?![a-z\d])", text)
    return [each for each in found if not _NEGATED.search(_get_text_before(each))]


def _get_text_before(mention: re.Match[str]) -> str:
    return mention.string[max(0, mention.start() - _CONTEXT_CHARS) : mention.start()]
