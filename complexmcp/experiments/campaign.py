"""This module puts a grid's episodes in the order of campaigns, and passes memory along each.

A campaign is one agent on one seed at one tool count. Its episodes are the grid's variants.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import Grid, GridPoint
from complexmcp.runner.memory import EMPTY
from complexmcp.runner.runner import AgentSpec
from complexmcp.store.database import Store
from complexmcp.store.header import Header

EPISODE = "episode"
"""The column that numbers a campaign's episodes, from 0."""
WIPED = " (wiped)"
"""What a control's label has after its agent's."""


def add_controls(agent_specs: Sequence[AgentSpec], control: bool) -> list[AgentSpec]:
    """Return the agents, each followed by its control if controls are wanted."""
    for each in agent_specs:
        if each.label.endswith(WIPED):
            raise ScenarioError(f'agents: "{each.label}" is a label for a control; choose another')
    endings = ("", WIPED) if control else ("",)
    return [replace(each, label=each.label + end) for each in agent_specs for end in endings]


def mark_controls(header: Header) -> Header:
    """Give each control an identity of its own, so that an agent's class names only the agent."""
    marked = {name: it + WIPED for name, it in header.agents.items() if name.endswith(WIPED)}
    return replace(header, agents=header.agents | marked)


def list_rounds(
    store: Store, grid: Grid, advance: Callable[[int], None]
) -> Iterator[Iterator[GridPoint]]:
    """Yield the missing first episodes, then the second, and so on. Store each round in turn.

    Memory is always read from the store, so a resumed run sees just what an unbroken one does.
    """

    def find_ready(episode: int) -> Iterator[GridPoint]:
        for seed, tools, agent in product(grid.seeds, grid.tools, range(len(grid.agent_specs))):
            point = GridPoint(episode, seed, tools, agent, trial=0, memory_json=EMPTY)
            if store.has(grid.key(point)):
                advance(1)
            elif episode == 0:
                yield point
            elif store.has(previous := grid.key(point._replace(variant=episode - 1))):
                is_control = grid.agent_specs[agent].label.endswith(WIPED)
                yield point if is_control else point._replace(memory_json=store.memory(previous))

    return map(find_ready, range(len(grid.variants)))
