"""Writing a file so that it appears only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from complexmcp.errors import ScenarioError


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` if the block ends without an error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            yield (draft := Path(folder, "draft"))
            draft.replace(path)
    except OSError as error:
        raise ScenarioError(f"{path}: cannot be written: {error.strerror or error}") from None
