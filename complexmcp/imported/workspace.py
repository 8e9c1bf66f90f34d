"""An episode's own folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def fresh_workspace(initial: Path | None) -> Iterator[Path]:
    """Its name is unique and suits a database too. Its parent is for the verifier's files."""
    with TemporaryDirectory(prefix="complexmcp_") as scratch:
        parent = Path(scratch).resolve()
        workspace = parent / parent.name
        if initial:
            shutil.copytree(initial, workspace)
        workspace.mkdir(exist_ok=True)
        yield workspace
