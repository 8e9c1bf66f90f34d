"""`complexmcp compat --lint` and `--dry-run`, which ask no model."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from complexmcp.cli.terminal import print_json, printable
from complexmcp.errors import InfraError
from complexmcp.reports.legible import legible

if TYPE_CHECKING:
    from complexmcp.llm.compat.offering import Finding
    from complexmcp.llm.compat.targets import Target


def show_schemas(
    targets: Sequence["Target"],
    dialects: Sequence[str],
    *,
    lint: bool,
    diffs: bool,
    strict: bool,
    as_json: bool,
) -> bool:
    """Whether every server listed its tools and, under `lint`, no provider objects to any."""
    from complexmcp.llm.compat.offering import examine

    findings: list[Finding] = []
    failures: dict[str, str] = {}
    for target in targets:
        try:
            with target.start() as server:
                findings += examine(target, server.tools, dialects, strict=strict)
        except InfraError as failure:
            failures[target.name] = f"{failure}{target.caveat}"
    clean = not failures and not (lint and any(each.objections for each in findings))
    if as_json:
        print_json({"ok": clean, "tools": [*map(asdict, findings)], "not_listed": failures})
        return clean
    for finding in findings:
        _show(finding, lint=lint, diffs=diffs)
    for dialect in dialects:
        _sum_up(dialect, [each for each in findings if each.provider == dialect], lint=lint)
    for cause in failures.values():
        print(f"Not checked: {printable(cause)}")
    return clean


def _show(finding: "Finding", *, lint: bool, diffs: bool) -> None:
    lines = []
    if lint:
        lines += [f"  {printable(each)}" for each in finding.objections]
        lines += [f"  Even after conversion: {printable(each)}" for each in finding.remaining]
    if diffs and finding.diff:
        lines.append(legible(finding.diff))
    if lines:
        heading = f"{finding.server}: {finding.tool}, for {finding.provider}"
        print(printable(heading), *lines, "", sep="\n")


def _sum_up(dialect: str, findings: Sequence["Finding"], *, lint: bool) -> None:
    if not lint:
        changed = sum(bool(each.diff) for each in findings)
        print(f"{dialect}: {changed} of {len(findings)} schemas would change.")
        return
    listed = sum(bool(each.objections) for each in findings)
    left = sum(bool(each.remaining) for each in findings)
    who = dialect if dialect == "gemini" else f"{dialect} in strict mode"
    print(f"{who} would reject {listed} of {len(findings)} tools, and {left} after conversion.")
