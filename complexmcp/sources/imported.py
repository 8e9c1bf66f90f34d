"""This source gives another benchmark's tasks, with their own set-up and verifiers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from complexmcp.core.values import Json
from complexmcp.imported.task import Imported
from complexmcp.runner.source import Evidence, SourceContext, TaskSource, Verifier
from complexmcp.tasks.task import Task

if TYPE_CHECKING:
    from complexmcp.imported.importer import Import


@dataclass(frozen=True)
class ImportedSource(TaskSource[Imported]):
    """An imported source gives one task of a benchmark, whatever the seed."""

    entry_type = Imported
    is_foreign = True
    is_fixed = True

    imported: Import

    @classmethod
    def open(cls, entry: Imported, context: SourceContext) -> Sequence[Self]:
        from complexmcp.imported.importer import import_tasks

        imports = import_tasks(entry, context.scenario, context.allow_foreign_code)
        return [cls(entry, each) for each in imports]

    @property
    def name(self) -> str:
        return self.imported.task.name

    @property
    def revision(self) -> str:
        return self.imported.revision

    def make_task(self, seed: int, context: SourceContext) -> Task:
        return self.imported.task

    def narrow(self, written: Json) -> Json:
        return written | {"ids": [self.name]}

    def find_missing(self) -> Sequence[str]:
        return self.imported.find_missing()

    def make_workspace(self) -> AbstractContextManager[Path]:
        return self.imported.harness.workspace()

    @property
    def verifier(self) -> Verifier:
        return self.imported.harness.verify

    def clean_up(self, evidence: Evidence) -> None:
        if self.imported.clean_up:
            self.imported.clean_up(evidence)
