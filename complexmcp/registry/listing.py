"""The tools that are listed just now: the lineup, as faults have changed it."""

from complexmcp.faults.fault import Appearance, Spell
from complexmcp.faults.injector import Injector
from complexmcp.registry.lineup import Lineup
from complexmcp.registry.specs import spec_of
from complexmcp.registry.wait_tool import WAIT_TOOL
from complexmcp.servers.tools import Tool
from complexmcp.tool_spec import ToolListChange, ToolSpec


class Listing:
    def __init__(self, lineup: Lineup, injector: Injector, *, hints: bool, wait_tool: bool) -> None:
        self._lineup = lineup
        self._injector = injector
        self._hints = hints
        self._wait_tool = wait_tool
        self._listed: list[Tool] | None = None
        self._spells_then: list[Spell] = []

    def find(self, name: str) -> Tool | None:
        if name == WAIT_TOOL.name:
            return WAIT_TOOL if self._wait_tool else None
        faulted = self._injector.spells
        listed = (
            self._shows(name, self._injector.appearance(name)) if faulted else name in self._lineup
        )
        return self._lineup.toolbox.tools[name] if listed else None

    def removal(self, name: str) -> Spell | None:
        """The spell but for which this tool would be listed."""
        appearance = self._injector.appearance(name)
        return appearance.removed_by if appearance.added or name in self._lineup else None

    def tools(self) -> list[Tool]:
        """Worked out again only when a spell has begun or ended."""
        if self._listed is None or self._spells_then != self._injector.spells:
            self._listed, self._spells_then = self._tools_now(), list(self._injector.spells)
        return self._listed

    def forget(self) -> None:
        """The lineup has changed."""
        self._listed = None

    def _tools_now(self) -> list[Tool]:
        names = list(self._lineup.names)
        offered = [n for spell in self._injector.spells if spell.fault.offers for n in spell.tools]
        if offered:
            names = self._lineup.shuffled(list(dict.fromkeys(names + offered)))
        return [tool for name in (*names, WAIT_TOOL.name) if (tool := self.find(name))]

    def spec(self, tool: Tool) -> ToolSpec:
        if tool is WAIT_TOOL:
            return spec_of(tool, False)
        appearance = self._injector.appearance(tool.name)
        return spec_of(tool, self._hints, appearance.drifts, appearance.per_minute)

    def change_by(self, spell: Spell, began: bool) -> ToolListChange:
        """What the beginning or the end of a spell that is in force does to the list."""
        added, removed, changed = list[str](), list[str](), list[str]()
        for name in spell.tools:
            without = self._injector.appearance(name, without=spell)
            within = self._injector.appearance(name)
            old, new = (without, within) if began else (within, without)
            was, now = self._shows(name, old), self._shows(name, new)
            if was != now:
                (added if now else removed).append(name)
            elif now and old.drifts != new.drifts:
                changed.append(name)
        return ToolListChange(tuple(added), tuple(removed), tuple(changed))

    def _shows(self, name: str, appearance: Appearance) -> bool:
        return not appearance.removed_by and (appearance.added or name in self._lineup)
