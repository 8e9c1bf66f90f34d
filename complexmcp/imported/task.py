"""One model for the tasks of four benchmarks."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from complexmcp.values import Json

Benchmark: TypeAlias = Literal["mcpmark", "mcp-universe", "mcp-atlas", "toolathlon"]
VerifierKind: TypeAlias = Literal["script", "chains", "claims", "module"]
NeedKind: TypeAlias = Literal[
    "server", "service", "key", "variable", "state", "verifier", "operator", "cleanup", "judge"
]


@dataclass(frozen=True, slots=True)
class Need:
    """Something that a task lacks here, and that its user must supply."""

    kind: NeedKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


@dataclass(frozen=True, slots=True)
class ImportedTask:
    source: Benchmark
    id: str
    """Starts with the source, and is the same whichever part of a checkout was read."""
    prompt: str
    """As written, with its placeholders."""
    servers: tuple[str, ...]
    """By the source's own names."""
    verifier: VerifierKind
    """MCPMark's script, MCP-Universe's chains, MCP-Atlas's claims or Toolathlon's module."""
    needs: tuple[Need, ...]
    path: Path
    """The task's folder (MCPMark, Toolathlon) or its file (MCP-Universe, MCP-Atlas). Absolute."""
    root: Path | None
    """The folder that holds `tasks/` (MCPMark, Toolathlon), if the task lies under one."""
    details: dict[str, Json]
    """The source's own fields: meta.json, task_config.json, the task file, or claims and tools."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt its score."""

    @property
    def scorable(self) -> bool:
        """Whether its verifier is all there. It may still want a judge, or a service to ask."""
        return not any(need.kind in ("verifier", "operator") for need in self.needs)

    @property
    def offline(self) -> bool:
        """Whether it can be run and scored with local servers and what its checkout holds."""
        outside = ("service", "key", "state")
        return self.scorable and not any(need.kind in outside for need in self.needs)


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a task could not be read."""

    path: Path
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def answer_text(answer: Json) -> str:
    """These benchmarks judge text, so a structured answer is written out as JSON."""
    if answer is None:
        return ""
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
