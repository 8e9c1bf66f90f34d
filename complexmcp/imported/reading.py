"""Finding the tasks under a path, whichever benchmark they are from. Nothing in them is run."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from complexmcp.imported import atlas, mcpmark, toolathlon, universe
from complexmcp.imported.task import ImportedTask, Problem

_Found: TypeAlias = Iterator[ImportedTask | Problem]

_TABLES = (".csv", ".tsv", ".parquet")
_NEVER_ENTERED = ("node_modules", "site-packages", "__pycache__", "__MACOSX")
_NOTHING = "found no task of MCPMark, MCP-Universe, MCP-Atlas or Toolathlon"


def read_tasks(*paths: str | Path) -> tuple[list[ImportedTask], list[Problem]]:
    """Each path is a checkout, a part of one, a task or a table. No task is given twice."""
    tasks: dict[str, ImportedTask] = {}
    problems: list[Problem] = []
    for path in map(Path, paths):
        found = list(_guarded(path, _read_named))
        in_this_path: set[str] = set()
        for each in found or [Problem(path, _NOTHING)]:
            if isinstance(each, Problem):
                problems.append(each)
                continue
            first = tasks.setdefault(each.id, each)
            if first.path != each.path or each.id in in_this_path:
                problems.append(Problem(each.path, f"{each.id} was already read from {first.path}"))
            in_this_path.add(each.id)
    return list(tasks.values()), list(dict.fromkeys(problems))


def _guarded(path: Path, read: Callable[[Path], Iterable[ImportedTask | Problem]]) -> _Found:
    try:
        yield from read(path)
    except OSError as error:
        yield Problem(path, error.strerror or str(error))
    except ValueError as error:
        yield Problem(path, str(error))


def _read_named(path: Path) -> _Found:
    path.stat()  # It says why, if there is nothing to read.
    if path.is_dir():
        return _search(path.resolve())
    file = _true_file(path)
    owners = [file.parent, *([file.parent.parent] if file.name in ("task.md", "main.py") else [])]
    for folder in owners:
        if file.suffix.lower() not in _TABLES and (read := _folder_reader(folder)):
            return _guarded(folder, read)
    return _read_file(file)


def _search(top: Path) -> _Found:
    """Depth first, in order of name. What several links lead to is read once, where it truly is."""
    seen: set[Path] = set()
    pending = [top]

    def visit(folder: Path) -> _Found:
        if read := _folder_reader(folder):
            yield from read(folder)
            return
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
        pending.extend(each.resolve() for each in reversed(entries) if _is_entered(each))
        for file in map(_true_file, _task_files(entries)):
            if file not in seen:
                seen.add(file)
                yield from _read_file(file)

    while pending:
        if (folder := pending.pop()) not in seen:
            seen.add(folder)
            yield from _guarded(folder, visit)


def _is_entered(entry: Path) -> bool:
    if not entry.is_dir() or entry.name in _NEVER_ENTERED or universe.is_aside(entry):
        return False
    return not entry.is_relative_to(entry.resolve()) or not entry.is_symlink()  # No link upwards.


def _task_files(entries: Iterable[Path]) -> list[Path]:
    files = [each for each in entries if each.is_file()]
    tables = [each for each in files if each.suffix.lower() in _TABLES and atlas.is_table(each)]
    return tables + universe.task_files([each for each in files if each.suffix.lower() == ".json"])


def _true_file(file: Path) -> Path:
    """A download cache links a name to a bare hash, and then only the name tells the format."""
    target = file.resolve()
    return target if target.suffix == file.suffix else file.parent.resolve() / file.name


def _folder_reader(folder: Path) -> Callable[[Path], list[ImportedTask]] | None:
    if mcpmark.is_task(folder):
        return lambda path: [mcpmark.read_task(path)]
    if toolathlon.is_task(folder):
        return lambda path: [toolathlon.read_task(path)]
    return None


def _read_file(file: Path) -> _Found:
    if file.suffix.lower() in _TABLES:
        return _guarded(file, atlas.read_table)
    if file.suffix.lower() == ".json":
        return _guarded(file, lambda path: [universe.read_task(path)])
    return iter([Problem(file, "expected a folder, or a .json, .csv, .tsv or .parquet file")])
