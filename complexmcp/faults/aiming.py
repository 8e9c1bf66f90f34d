"""A scenario's rules, matched against the catalogue once for all its episodes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import cast

from complexmcp.errors import ScenarioError, did_you_mean
from complexmcp.faults.fault import Fault
from complexmcp.scenario.rule import Rule
from complexmcp.seeds import draw
from complexmcp.servers.toolbox import Toolbox
from complexmcp.servers.tools import Tool


@dataclass(eq=False, frozen=True, slots=True)
class Aim:
    fault: Fault
    rank: int
    tools: dict[str, Tool]
    servers: frozenset[str]
    key: str
    """What its luck is keyed by. Its rate and the other rules play no part in it."""

    def fires(self, seed: int, name: str, nth: int) -> bool:
        """Whether that call to that tool sets it off."""
        fault = self.fault
        if not fault.watches(name, self.tools):
            return False
        if fault.rate is None:
            return nth in (fault.calls or ())
        return draw(seed, self.key, name, nth) < fault.rate


@lru_cache(maxsize=8192)
def set_off(aims: tuple[Aim, ...], seed: int, name: str, nth: int) -> tuple[Aim, ...]:
    """Every agent on a seed meets the same luck, so it is drawn once."""
    return tuple(each for each in aims if each.fires(seed, name, nth))


def aim(
    rules: Sequence[Rule], toolbox: Toolbox, tables: Collection[str], *, complete: bool = True
) -> tuple[Aim, ...]:
    """Unless the toolbox is `complete`, a rule may select tools that are yet to be listed."""
    aims = []
    twins: Counter[str] = Counter()
    faults = cast("Sequence[Fault]", rules)
    pulled = _triggers_pulled(faults)
    for rank, rule in enumerate(faults):
        try:
            tools = _select(rule, toolbox) if complete else touched_by(rule, toolbox.tools.values())
            _check_trigger(rule, pulled, tables)
        except ScenarioError as error:
            raise ScenarioError(f"faults[{rank}]{error}") from None
        key = f"{rule.kind} {rule.tools} {rule.servers} {getattr(rule, 'change', '')}"
        twins[key] += rule.rate is not None
        servers = frozenset(tool.server for tool in tools.values())
        aims.append(Aim(rule, rank, tools, servers, f"{key} {twins[key]}"))
    return tuple(aims)


def touched_by(fault: Fault, tools: Iterable[Tool]) -> dict[str, Tool]:
    return {
        tool.name: tool
        for tool in tools
        if any(fnmatchcase(tool.name, glob) for glob in fault.tools or "*")
        and any(fnmatchcase(tool.server, glob) for glob in fault.servers or "*")
        and fault.can_touch(tool)
    }


def _select(fault: Fault, toolbox: Toolbox) -> dict[str, Tool]:
    names = _matching("tools", fault.tools, toolbox.tools)
    servers = _matching("servers", fault.servers, toolbox.servers)
    chosen = [
        tool for name, tool in toolbox.tools.items() if name in names and tool.server in servers
    ]
    if not chosen:
        raise ScenarioError(": none of those tools is on those servers")
    if touched := {tool.name: tool for tool in chosen if fault.can_touch(tool)}:
        return touched
    if all(tool.real for tool in chosen):
        raise ScenarioError(f": {fault.kind}, set up like this, cannot touch those real tools")
    others = [name for name, tool in toolbox.tools.items() if fault.can_touch(tool)]
    advice = did_you_mean(chosen[0].name, others)
    raise ScenarioError(f": {fault.kind} cannot touch any of the selected tools; {advice}")


def _matching(key: str, globs: Sequence[str] | None, names: Collection[str]) -> set[str]:
    found = set() if globs else set(names)
    for glob in globs or ():
        matched = [name for name in names if fnmatchcase(name, glob)]
        if not matched:
            prefixes = {f"{name.partition('_')[0]}_*" for name in names if "_" in name}
            advice = did_you_mean(glob, [*names, *prefixes])
            raise ScenarioError(f'.{key}: "{glob}" matches nothing; {advice}')
        found.update(matched)
    return found


def _triggers_pulled(faults: Sequence[Fault]) -> set[str]:
    """What the rules can set off, leaving out those that only wait for each other."""
    pulled = {"", "write"}
    while fresh := {t for each in faults if _awaited(each) in pulled for t in each.pulls} - pulled:
        pulled |= fresh
    return pulled


def _awaited(fault: Fault) -> str:
    return (fault.trigger or "").partition(":")[0]


def _check_trigger(fault: Fault, pulled: Collection[str], tables: Collection[str]) -> None:
    awaited, _, glob = (fault.trigger or "").partition(":")
    if awaited == "write":
        _matching("after", [glob.strip() or "*"], tables)
    elif awaited not in pulled:
        problem = f"it would never fire, since no rule brings about {awaited} before it"
        raise ScenarioError(f".after: {problem}" if fault.after else f": {problem}; give it at_s")
