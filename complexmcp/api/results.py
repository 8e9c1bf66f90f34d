"""This module defines `Results`, which a sweep returns, and `load`, which opens stored ones."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.grid import FAULT_FREE
from complexmcp.experiments.identity import identity_of
from complexmcp.experiments.run_view import RunView
from complexmcp.runner.episode import Episode
from complexmcp.runner.stored_trace import FILE_NAME
from complexmcp.scenario.section import unknown
from complexmcp.store.database import Store
from complexmcp.store.records import Key, to_cell

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from opentelemetry.sdk.trace.export import SpanExporter


class Results:
    """Results hold the episodes of a sweep. Traces stay on disk until one is asked for."""

    def __init__(self, store: Store, wanted: Callable[[Key], bool] = bool) -> None:
        self._store = store
        self._wanted = wanted

    def __len__(self) -> int:
        return len(self.df)

    def __repr__(self) -> str:
        return f"Results({len(self)} episodes; see .summary() and .df)"

    @property
    def df(self) -> pd.DataFrame:
        """The table has a row for each episode. A metric that does not apply is missing."""
        return self._frame[0]

    def summary(
        self, *, by: str | Sequence[str] = (), metrics: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return a table with a row for each agent, tool count and varied value.

        It shows the headline metrics, or those that `metrics` names, and any usage. Each has its
        mean, a 95% interval (`_low`, `_high`) and its count (`_n`). `by` splits the rows further:
        by "task", "tier", "fault", a campaign's "episode", or any other column.
        """
        from complexmcp.experiments.statistics import FAULT, summarise_run

        names, splits = self._check_metrics(metrics), [by] if isinstance(by, str) else list(by)
        for name in splits:
            if name not in (valid := [*self.df.columns, FAULT]):
                raise ScenarioError(f"by: {unknown('column', name, valid)}")
        return summarise_run(self._view, splits, [name for name in names if name not in splits])

    def compare(
        self, a: Any, b: Any, *, along: str = "agent", metrics: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return `a` minus `b` in each cell, paired by seed, with trials averaged.

        `a` and `b` are agents, as labels or classes, or two values of the column `along`, as in
        `compare(100, 10, along="tools")`. `pairs` counts the seeds scored on both sides, and
        `dropped` the rest. A metric's `_n` and `_dropped` also allow for seeds where it does not
        apply.
        """
        from complexmcp.experiments.statistics import compare

        names = self._check_metrics(metrics)
        if along == "agent":
            a, b = self._find_label(a), self._find_label(b)
        return compare(self._view, a, b, names, along)

    def fault_cost(
        self, calm: Results | None = None, *, metrics: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return each metric with faults minus the same seed without, as `compare` does.

        It needs a sweep with `fault_free=True`, or as `calm` the same tasks run without faults.
        """
        from complexmcp.experiments.statistics import fault_cost

        names = self._check_metrics(metrics or ("success", "score", "calls", "sim_time_s"))
        if calm is None:
            return fault_cost(self._view, None, names)
        if not isinstance(calm, Results):
            raise ScenarioError(f"fault_cost: expected Results, not {type(calm).__name__}")
        calm._check_not_empty()
        return fault_cost(self._view, calm._view, names)

    def learning(self, *, by: str = "agent", metric: str = "score") -> pd.DataFrame:
        """Return what each agent of a campaign gained over its control, whose memory was wiped.

        A row also has the episodes taken to avoid a quirk and to recover from a change, and the
        memory's size and cost in tokens. `by="episode"` gives the learning curve, and `by="quirk"`
        a row for each quirk. Intervals resample whole campaigns.
        """
        from complexmcp.experiments.learning import summarise_learning

        return summarise_learning(self._view, by, self._check_metrics([metric])[0])

    def pass_hat_k(self, k: int) -> pd.DataFrame:
        """Return, for each cell, the chance that k trials of one seed all succeed."""
        from complexmcp.experiments.statistics import summarise_trials

        self._check_not_empty()
        return summarise_trials(self.df, self._axes, k)

    def episode(self, **columns: Any) -> Episode:
        """Return the one episode with these values of `agent`, `seed` or any other column.

        `trial` is 0 unless it is given. Pass a varied key as `**{"faults[0].rate": 0.3}`.
        """
        rows = self.df
        if "agent" in columns:
            columns["agent"] = self._find_label(columns["agent"])
        for name, value in ({"trial": 0, FAULT_FREE: False} | columns).items():
            if name in rows:
                rows = rows[rows[name] == to_cell(value)]
            elif name in columns:
                raise ScenarioError(f"episode: {unknown('column', name, rows.columns)}")
        if rows.empty:
            raise ScenarioError(f"episode: none has {columns}")
        if len(rows) > 1:
            open_axes = [name for name in (*self._axes, "seed") if rows[name].nunique() > 1]
            raise ScenarioError(f"episode: {len(rows)} match; give {', '.join(open_axes)} too")
        return self._episode_at(rows.index[0])

    def plot(
        self, kind: str = "tools", *, metric: str = "success", ax: Axes | None = None
    ) -> Figure:
        """Plot a metric by tool count (`tools`), by fault (`faults`) or by job level (`levels`).

        `learning` plots a campaign's agents by episode, each with its control: the score, and the
        metric beside it. Given `ax`, it draws there and returns that figure.
        """
        from complexmcp.reports.plots import plot_run

        return plot_run(self._view, kind, metric, ax)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and return its path."""
        from complexmcp.reports.page import write_page

        return write_page(self._view, Path(path).expanduser())

    def export(
        self, path: str | os.PathLike[str], *, format: str | None = None, content: bool = False
    ) -> Path:
        """Write the episodes as a table, as JUnit XML or as traces, and return the path.

        Args:
            format: `csv`, `jsonl`, `parquet`, `junit`, `otel`, or `atif`, whose path is a folder.
                The default goes by the suffix, with `.xml` for `junit`.
            content: Put messages, arguments and replies in `otel` spans.
        """
        from complexmcp.reports.formats import export

        return export(self._view, Path(path).expanduser(), format, content)

    def export_spans(self, exporter: SpanExporter, *, content: bool = False) -> None:
        """Send each episode to an OpenTelemetry span exporter, as a trace of GenAI spans.

        `content` puts messages, arguments and replies in them. This needs the `otel` extra.
        """
        from complexmcp.reports.spans import send_spans

        send_spans(self._view, exporter, content)

    def _repr_html_(self) -> str:
        from complexmcp.rendering.html import render
        from complexmcp.reports.ranking import rank_agents

        run = self._view
        return render("run_card.html", df=run.df, rankings=rank_agents(run) if len(run.df) else [])

    def _find_label(self, agent: object) -> object:
        """Return the label under which a class or other factory ran. A label stays as it is."""
        if not callable(agent):
            return agent
        self._check_not_empty()
        identity, ran = identity_of(agent), self._store.header.agents
        labels = [label for label in self.df["agent"].unique() if ran[label] == identity]
        # A class that was edited since the sweep still goes by its name.
        name = agent.__name__ if isinstance(agent, type) else repr(agent)
        if len(labels) > 1:
            raise ScenarioError(f"agent: {name} ran as {' and '.join(labels)}; give one label")
        return labels[0] if labels else name

    def _check_metrics(self, given: Sequence[str] | None) -> list[str]:
        from complexmcp.experiments.statistics import HEADLINE

        self._check_not_empty()
        names = [given] if isinstance(given, str) else list(given or HEADLINE)
        for name in names:
            if name not in self.df:
                raise ScenarioError(f"metrics: {unknown('metric', name, self.df.columns)}")
            if any(isinstance(value, str) for value in self.df[name].unique()):
                raise ScenarioError(f'metrics: "{name}" is text, so it has no mean')
        return names

    def _check_not_empty(self) -> None:
        if self.df.empty:
            raise ScenarioError(f"{self._store.name}: the run has no episodes yet")

    @property
    def _view(self) -> RunView:
        return RunView(self.df, self._axes, self._store.header, self._episode_at)

    def _episode_at(self, label: int) -> Episode:
        """Load the episode with this label in the index of `df`."""
        return self._store.episode(self._frame[1][label])

    @cached_property
    def _frame(self) -> tuple[pd.DataFrame, Sequence[int]]:
        from complexmcp.experiments.frame import read_frame

        return read_frame(self._store, self._wanted)

    @cached_property
    def _axes(self) -> list[str]:
        """The columns that set a cell apart. Tasks with only their own tools are one cell."""
        sized = ["tools"] if self._store.sets_tools() else []
        fault_free = [FAULT_FREE] if FAULT_FREE in self.df else []
        return list(dict.fromkeys(["agent", *sized, *self._store.header.varied, *fault_free]))


def load(out: str | os.PathLike[str]) -> Results:
    """Open every episode that sweeps have stored in a folder. This runs no code from it."""
    path = Path(out).expanduser()
    return Results(Store(path.parent if path.name == FILE_NAME else path, create=False))
