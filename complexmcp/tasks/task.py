"""A task holds a request, the golden path that fulfils it, and what must be true afterwards."""

from __future__ import annotations

import json
from bisect import bisect
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from complexmcp.core.caching import cached_property
from complexmcp.core.trace import Change, Traits
from complexmcp.core.values import Json, Leaf
from complexmcp.tasks.answers import AnswerField
from complexmcp.tasks.cases import JobData
from complexmcp.tasks.expressions import Expression
from complexmcp.tasks.quirks import CampaignData

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from complexmcp.processes.model import ProcessData
    from complexmcp.rendering.pictures import Picture

TIERS = ("easy", "medium", "hard", "long")


@dataclass(frozen=True)
class Task:
    """A task is a request in plain words, with its golden path of calls and its expected answer."""

    name: str
    description: str
    steps: tuple[Step, ...] = field(repr=False)
    edges: tuple[Edge, ...] = field(repr=False)
    answer_fields: tuple[AnswerField, ...] = field(repr=False)
    tools: tuple[str, ...] = field(repr=False)
    """The tools that are always listed: the steps', with their fallbacks and read-backs."""
    free_texts: Mapping[str, tuple[Leaf, ...]] = field(default_factory=dict, repr=False)
    """Each free text in the golden path, with the facts that an agent's wording must state."""
    text_subjects: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """Each free text, with the ids of the records that its facts come from, in lower case."""
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """Each fact that is one of a fixed set of words, such as a status, with that set."""
    embedded: tuple[Leaf, ...] = field(default=(), repr=False)
    """The steps' yields that appear inside longer text."""
    forbidden_by: str | None = field(default=None, repr=False)
    """The id of the rule that forbids the request, if one does."""
    real_tools: tuple[str, ...] = field(default=(), repr=False)
    """The steps' tools that belong to real servers."""
    required: tuple[str, ...] = field(default=(), repr=False)
    """The steps without which there is no success, since the final state cannot show them."""
    scorer: str = field(default="golden_path", repr=False)
    """The name of the `Scorer` that judges its episodes."""
    job: JobData | None = field(default=None, repr=False)
    process: ProcessData | None = field(default=None, repr=False)
    campaign: CampaignData | None = field(default=None, repr=False)
    reference_run: tuple[Step, ...] = field(default=(), repr=False)
    """The calls of a reference policy, in a task that is judged by no steps."""
    counters: tuple[ContendedCounter, ...] = field(default=(), repr=False, compare=False)
    script: Script | None = field(default=None, repr=False, compare=False)

    @property
    def golden_path(self) -> list[Step] | None:
        """Return the steps in one valid order, or None if the task has none."""
        return list(self.steps or self.reference_run) or None

    @property
    def is_simulated(self) -> bool:
        """Return whether it has steps, all on simulated tools, so that their effects are known."""
        return bool(self.steps) and not self.real_tools

    @property
    def simulated_tools(self) -> list[str]:
        return [name for name in self.tools if name not in self.real_tools]

    @property
    def tier(self) -> str:
        """Return its difficulty: easy up to 3 steps, medium up to 9, hard up to 49, then long.

        A process's steps are the calls of its reference policy.
        """
        if self.job:
            return f"level {self.job.level}"
        steps = self.reference_run if self.process else self.steps
        return TIERS[bisect((4, 10, 50), len(steps))] if steps else "unknown"

    @property
    def expected_answer(self) -> dict[str, Json] | None:
        return {each.name: deepcopy(each.expected) for each in self.answer_fields} or None

    @property
    def graph(self) -> nx.DiGraph[str] | None:
        """Return the golden path as a DAG of step ids. Nodes have a `tool`, and edges a `kind`."""
        if not self.steps:
            return None
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from((step.id, {"tool": step.tool}) for step in self.steps)
        graph.add_edges_from((e.producer, e.consumer, {"kind": e.kind}) for e in self.edges)
        return graph

    @cached_property
    def edges_into(self) -> dict[str, list[Edge]]:
        into: dict[str, list[Edge]] = {step.id: [] for step in self.steps}
        for edge in self.edges:
            into[edge.consumer].append(edge)
        return into

    @cached_property
    def steps_by_tool(self) -> dict[str, list[Step]]:
        """Return the steps that a call to each tool may attempt."""
        by_tool: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in (step.tool, *step.fallbacks, *step.batches):
                by_tool.setdefault(name, []).append(step)
        return by_tool

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plot the golden DAG, a process, or a job's cases by skill. Given `ax`, it draws there."""
        from complexmcp.rendering.picture_plots import plot_pictures
        from complexmcp.rendering.task_plots import StepNode, plot_skills, plot_steps
        from complexmcp.rendering.text import label

        title = label(self.name) + ("" if self.tier == "unknown" else f" ({self.tier})")
        if self.process:
            return plot_pictures(self._draw_process(), title, "", ax)
        if self.job:
            return plot_skills([case.skill for case in self.job.cases], title, ax)
        nodes = [StepNode(step.id, step.tool, step.traits.writes) for step in self.steps]
        return plot_steps(nodes, [(e.producer, e.consumer, e.kind) for e in self.edges], title, ax)

    def _draw_process(self) -> list[Picture]:
        from complexmcp.processes.drawing import draw_process

        assert self.process
        return draw_process(self.process)

    def _repr_html_(self) -> str:
        from complexmcp.rendering.html import render

        return render("task_card.html", task=self)


@dataclass(frozen=True, slots=True)
class Step:
    """A step is one call of the golden path."""

    id: str
    tool: str
    arguments_json: str
    request: dict[str, Json] = field(repr=False)
    """The arguments as the server took them. Any others are left to the agent."""
    traits: Traits = field(repr=False)
    reply_json: str = field(repr=False)
    yields: tuple[Leaf, ...] = field(default=(), repr=False)
    """The values in its reply that later steps or the answer use."""
    subject: tuple[Leaf, ...] = field(default=(), repr=False)
    """The required arguments that its reply repeats. They say whose values the yields are."""
    changes: tuple[Change, ...] = field(default=(), repr=False)
    left_open: tuple[str, ...] = field(default=(), repr=False)
    """The optional arguments that it leaves out. Those fields of a new record are free."""
    fallbacks: tuple[str, ...] = field(default=(), repr=False)
    batches: tuple[str, ...] = field(default=(), repr=False)
    error_status: int | None = field(default=None, repr=False)
    """The status with which the tool is expected to refuse it. Its reply is then the message."""

    @property
    def arguments(self) -> dict[str, Json]:
        """Return a fresh copy of the arguments, since tasks are cached and shared."""
        return dict(json.loads(self.arguments_json))


@dataclass(frozen=True, slots=True)
class Passed:
    """A passed value is one that a data edge's consumer must give in an argument."""

    argument: str
    value: Leaf
    in_text: bool


@dataclass(frozen=True, slots=True)
class Edge:
    """An edge makes one step depend on another: for a value, an effect, or a decision to go on."""

    producer: str
    consumer: str
    kind: Literal["data", "state", "control"]
    values: tuple[Leaf, ...] = ()
    """What the consumer needs of the producer's reply."""
    passed: tuple[Passed, ...] = ()


@dataclass(frozen=True, slots=True)
class ContendedCounter:
    """A contended counter is a count, such as units in stock, that the golden path lowers.

    The path never uses its value, so whatever concurrent actors take, the expected answer and the
    required changes stay the same.
    """

    table: str
    key: str
    field: str
    tool: str
    """The golden tool that lowers it."""


@dataclass(frozen=True, slots=True)
class Script:
    """A script tells scripted baselines how to compute arguments and the answer from replies."""

    arguments: Mapping[str, Expression]
    answer: Expression
