"""The faults that struck an episode, as rules that leave nothing to chance."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from complexmcp.clock.sim_clock import TICKS_PER_S
from complexmcp.experiments.reenactment import Reenactment
from complexmcp.faults.exchange import Exchange
from complexmcp.faults.fault import Fault, Spell
from complexmcp.scenario.rule import Rule
from complexmcp.values import Json, canonical

RuleData: TypeAlias = dict[str, Json]

_AIM_AND_TRIGGER = ("tools", "servers", "rate", "calls", "at_s", "after")


def written(rule: Rule) -> RuleData:
    return {"kind": rule.kind, **rule.model_dump(mode="json", exclude_defaults=True)}


def strikes(played: Reenactment) -> list[RuleData]:
    """A rule for each call that set a fault off and each window that opened, in the rules' order.

    None waits for another, so that any can be left out.
    """
    found = [(spell.rank, _window(spell)) for spell in played.spells if _is_window(spell)]
    for exchange in played.exchanges:
        for spell in exchange.spells:
            if not _is_window(spell) and _set_off(spell, exchange):
                found.append((spell.rank, _on_call(spell.fault, exchange)))
    return [rule for _, rule in sorted(found, key=lambda pair: pair[0])]


def narrower(rule: RuleData, fault: Fault, played: Reenactment) -> Iterator[RuleData]:
    """Rules that might do a window's harm with less: on one call, or else on one tool."""
    if "calls" in rule:
        return
    hit = [
        exchange
        for exchange in played.exchanges
        if exchange.call.fault == fault.kind and any(s.fault == fault for s in exchange.spells)
    ]
    firsts = {exchange.tool.name: exchange for exchange in reversed(hit)}
    yield from (_on_call(fault, each) for each in reversed(firsts.values()))
    unaimed = {key: value for key, value in rule.items() if key not in ("tools", "servers")}
    yield from ({"kind": fault.kind, "tools": name} | unaimed for name in reversed(firsts))


def merged(rules: Iterable[RuleData]) -> list[RuleData]:
    """Those that differ only in their calls become one."""
    groups: dict[str, RuleData] = {}
    for place, rule in enumerate(rules):
        key = canonical(rule | {"calls": None}) if "calls" in rule else str(place)
        if key in groups:
            groups[key]["calls"] = sorted({*groups[key]["calls"], *rule["calls"]})
        else:
            groups[key] = dict(rule)
    return list(groups.values())


def _is_window(spell: Spell) -> bool:
    """A call can also begin a spell that no rule on one tool would, such as a whole server's."""
    fault = spell.fault
    return not fault.per_call or fault.offers or (fault.lasts and len(spell.tools) > 1)


def _set_off(spell: Spell, exchange: Exchange) -> bool:
    if spell.fault.remembers:
        return exchange.call.fault is not None and spell.set_off_by(exchange)
    return spell.started_by is exchange


def _on_call(fault: Fault, exchange: Exchange) -> RuleData:
    dropped = _AIM_AND_TRIGGER if fault.lasts else (*_AIM_AND_TRIGGER, "for_s")
    aim = {"kind": fault.kind, "tools": exchange.tool.name, "calls": [exchange.nth]}
    return aim | _without(fault, dropped)


def _window(spell: Spell) -> RuleData:
    fault = spell.fault
    if not fault.per_call and not fault.trigger:
        return written(fault)
    rule = _without(fault, ("rate", "calls", "after"))
    if spell.started_by and not fault.offers:
        rule["servers"] = spell.started_by.tool.server
    # What pulled its trigger came first at that instant, and must not fall inside the window.
    later_s = 0 if spell.started_by or fault.at_s else 1 / TICKS_PER_S
    return rule | {"at_s": round(spell.began_s + later_s, 6)}


def _without(fault: Fault, keys: Sequence[str]) -> RuleData:
    return {key: value for key, value in written(fault).items() if key not in keys}
