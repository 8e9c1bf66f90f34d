"""A grid gives a column and a row to each node of one process or sub-process, and routes its flows.

A node's column is its longest path from a start. The longest path runs along the top row, and each
branch or loop goes beneath whatever it encloses. A flow runs along cells that are kept for it, and
changes rows through empty cells or between two columns, so that it crosses no node.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from complexmcp.processes.model import Diagram, Flow, Node

GATEWAYS = ("exclusive", "parallel", "inclusive", "event_based")

Row: TypeAlias = tuple[int, int]
"""The number of a lane, and of a row within it."""


@dataclass(frozen=True, slots=True, eq=False)
class GridEdge:
    """An edge is a flow between two cells. One from a boundary event begins at its activity."""

    flow: Flow
    source: str
    target: str

    @property
    def is_from_boundary(self) -> bool:
        return self.source != self.flow.source


class LayoutGrid:
    """A grid holds the cell of each node, and the row along which each edge runs."""

    def __init__(
        self, diagram: Diagram, nodes: list[Node], flows: list[Flow], lanes: list[str]
    ) -> None:
        self._diagram = diagram
        self._lanes = {it.id: lanes.index(it.lane) if it.lane in lanes else 0 for it in nodes}
        self.edges = [
            GridEdge(it, self._find_host(it.source), self._find_host(it.target)) for it in flows
        ]
        self._leaving: dict[str, list[GridEdge]] = defaultdict(list)
        self._returning: dict[str, list[GridEdge]] = defaultdict(list)
        self._depths: dict[tuple[int, int], int] = defaultdict(int)
        self.columns = dict.fromkeys(self._lanes, 0)
        self.rows: dict[str, Row] = {}
        self.runs: dict[GridEdge, Row] = {}

        entered = {edge.target for edge in self.edges}
        nodes = sorted(nodes, key=lambda it: (it.id in entered, it.kind != "start"))
        order = self._break_cycles([node.id for node in nodes])
        self._remaining: dict[str, int] = {}
        for key in order:
            lengths = (self._remaining[edge.target] + 1 for edge in self._leaving[key])
            self._remaining[key] = max(lengths, default=0)
        for key in reversed(order):
            for edge in self._leaving[key]:
                column = self.columns[key] + self._count_columns(edge)
                self.columns[edge.target] = max(self.columns[edge.target], column)
        for node in nodes:
            if node.is_event_subprocess:
                self.columns[node.id] = max(self.columns.values()) + 1
        for node in nodes:
            if node.id not in self.rows:
                self._place_from(node.id)
        for edge in self.edges:
            self._place_return(edge)
        self._owners = {(self.columns[key], row): key for key, row in self.rows.items()}
        self.used_rows = sorted({*self.rows.values(), *self.runs.values()})

    def is_return(self, edge: GridEdge) -> bool:
        return self.columns[edge.target] <= self.columns[edge.source]

    def claim_column(self, key: str, row: Row, purpose: str) -> bool:
        """Keep the cells from a node straight to a row for one purpose, if they are free."""
        low, high = sorted((self.rows[key], row))
        between = (it for it in self.used_rows if low <= it <= high and it != self.rows[key])
        cells, owner = [(self.columns[key], it) for it in between], f"{purpose} {key}"
        if any(self._owners.get(cell, owner) != owner for cell in cells):
            return False
        self._owners |= dict.fromkeys(cells, owner)
        return True

    def _find_host(self, key: str) -> str:
        return self._diagram[key].attached_to or key

    def _count_columns(self, edge: GridEdge) -> int:
        """Return an edge's least length. A join keeps clear of what follows a boundary event."""
        diagram = self._diagram
        is_join = diagram[edge.target].kind in GATEWAYS and len(diagram.incoming[edge.target]) > 1
        return 2 if is_join and diagram.boundaries[edge.flow.source] else 1

    def _break_cycles(self, roots: list[str]) -> list[str]:
        """Set apart the edges that lead back, and return each node after all that follow it."""
        outgoing = defaultdict(list)
        for edge in self.edges:
            outgoing[edge.source].append(edge)
        finished: dict[str, None] = {}
        for root in roots:
            path = {} if root in finished else {root: iter(outgoing[root])}
            while path:
                key = next(reversed(path))
                if (step := next(path[key], None)) is None:
                    finished[path.popitem()[0]] = None
                elif step.target in path:
                    self._returning[step.target].append(step)
                else:
                    self._leaving[key].append(step)
                    if step.target not in finished:
                        path[step.target] = iter(outgoing[step.target])
        return list(finished)

    def _place_from(self, root: str) -> None:
        """Place all that follows a node, with later branches first, since they lie within."""
        left = self._place_path(None, root)
        while left:
            edge = left.pop()
            if self.is_return(edge):
                self._place_return(edge)
            elif edge not in self.runs:
                left += self._place_path(edge, edge.target)

    def _place_path(self, entry: GridEdge | None, key: str) -> list[GridEdge]:
        """Place the longest path on from a node until it joins another, and return its branches."""
        steps, branches = [(entry, key)], []
        while key not in self.rows:
            branches += [*self._returning[key], *reversed(self._leaving[key])]
            onward = [edge for edge in self._leaving[key] if not edge.is_from_boundary]
            if not onward:
                break
            edge = max(onward, key=lambda it: self._remaining[it.target])
            steps.append((edge, key := edge.target))

        def find_lane(step: tuple[GridEdge | None, str]) -> int:
            edge, key = step
            return self._lanes[edge.source if edge and key in self.rows else key]

        for lane, part in [(lane, list(it)) for lane, it in groupby(steps, find_lane)]:
            entry, first = part[0]
            start = self.columns[entry.source if entry else first]
            # Handlers of successive activities share a row, since each is reached from the side.
            start += bool(entry and entry.is_from_boundary and first in self._diagram.handlers)
            row = self._reserve(lane, start, self.columns[part[-1][1]])
            for step, key in part:
                self.rows.setdefault(key, row)
                if step:
                    self.runs[step] = row
        return branches

    def _place_return(self, edge: GridEdge) -> None:
        if edge not in self.runs and edge.source in self.rows:
            first, last = self.columns[edge.target], self.columns[edge.source]
            self.runs[edge] = self._reserve(self._lanes[edge.source], first, last)

    def _reserve(self, lane: int, first: int, last: int) -> Row:
        """Take the first row of a lane that is beneath all that lies in some columns."""
        cells = [(lane, it) for it in range(first, last + 1)]
        depth = max(self._depths[cell] for cell in cells)
        self._depths |= dict.fromkeys(cells, depth + 1)
        return lane, depth
