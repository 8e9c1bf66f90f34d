"""This module chooses the writer for an export."""

from pathlib import Path

from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.run_view import RunView
from complexmcp.reports.atif import write_trajectories
from complexmcp.reports.junit import write_junit
from complexmcp.reports.tabular import write_table
from complexmcp.scenario.section import unknown

_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".parquet": "parquet", ".xml": "junit"}
_FORMATS = (*_BY_SUFFIX.values(), "atif", "otel")


def export(view: RunView, path: Path, name: str | None, content: bool) -> Path:
    """Write a run in the named format, or else in the one that the suffix stands for."""
    if (name := name or _BY_SUFFIX.get(path.suffix.lower())) is None:
        raise ScenarioError(
            f"{path}: expected a name that ends in one of {', '.join(_BY_SUFFIX)}, "
            "or the format atif or otel"
        )
    if name not in _FORMATS:
        raise ScenarioError(f"format: {unknown('format', name, _FORMATS)}")
    if content and name != "otel":
        raise ScenarioError("content: it is only for the otel format")
    if name == "otel":
        from complexmcp.reports.otlp import write_otlp

        write_otlp(view, path, content)
    elif name == "atif":
        write_trajectories(view, path)
    elif name == "junit":
        write_junit(view, path)
    else:
        write_table(view, path, name)
    return path
