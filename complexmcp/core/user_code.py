"""This module loads users' Python files and modules, and describes the errors that they raise."""

import inspect
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from importlib import import_module
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from complexmcp.core.errors import ScenarioError, did_you_mean

NO_FILE = "YOUR_FILE.py"
"""Stands for the file of a function that has none, as in a notebook."""
_PACKAGE = Path(__file__).parent.parent


def load_function(
    reference: str, accepts: Callable[[object], bool] = callable
) -> Callable[..., Any]:
    """Load a function that is named as `file.py:name` or `module:name`."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise ScenarioError(f'expected "file.py:function", not "{reference[:80]}"')
    if source == NO_FILE:
        raise ScenarioError(
            f"{name} was not defined at the top level of a file, so it cannot be loaded; "
            "pass the function itself"
        )
    members: dict[str, Callable[..., Any]] = vars(load_module(source))
    if not accepts(members.get(name)):
        known = [key for key, each in members.items() if inspect.isfunction(each)]
        advice = did_you_mean(name, known) if known else "it defines none"
        raise ScenarioError(f'{source}: no function is named "{name[:80]}"; {advice}')
    return members[name]


def resolve_reference(reference: str, folder: Path) -> str:
    """Return `file.py:name` with its file taken from a folder, or `module:name` as it is."""
    source, _, name = reference.rpartition(":")
    return f"{folder / Path(source).expanduser()}:{name}" if source.endswith(".py") else reference


def load_module(source: str) -> ModuleType:
    """Load a module by name, or by a path that ends in .py. An edited file is loaded again."""
    path = Path(source).expanduser()
    if source.endswith(".py") and not path.is_file():
        neighbours = [str(each) for each in path.parent.glob("*.py")]
        advice = f"; {did_you_mean(source, neighbours)}" if neighbours else ""
        raise ScenarioError(f"{source}: there is no such file{advice}")
    try:
        if source.endswith(".py"):
            return _run_file(path.resolve(), path.read_bytes())
        return import_module(source)
    except (Exception, SystemExit) as error:
        raise ScenarioError(f"{source}: cannot be loaded: {format_one_line(error)}") from error


@lru_cache(maxsize=64)
def _run_file(path: Path, code: bytes) -> ModuleType:
    """Run a file as a module with a unique name, so that a user's json.py hides nothing."""
    folder = blake2b(bytes(path.parent), digest_size=4).hexdigest()
    module = ModuleType(f"complexmcp_user_{folder}.{path.stem}")
    module.__file__ = str(path)
    module.__spec__ = spec_from_file_location(module.__name__, path)  # For tracebacks.
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # As for a script, the files beside it can be imported.
    exec(compile(code, path, "exec"), vars(module))
    return module


def import_submodules(package: str) -> None:
    """Import every module of a package, so that the classes in each register themselves."""
    for module in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        import_module(module.name)


def format_one_line(error: BaseException) -> str:
    """Return an error's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def find_error_line(text: str) -> str:
    """Return the line of a traceback that names its exception, or else a text's last line.

    The rest of a long message, and an exception's notes, may follow that line.
    """
    after_frames = re.findall(r'^  File ".*\n(?:[ \t].*\n)*(\S.*)', text, re.MULTILINE)
    return str(after_frames[-1]) if after_frames else text.strip().rpartition("\n")[2]


def format_with_location(error: BaseException) -> str:
    """Return an error on one line, with its traceback's last place outside this package."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [each for each in frames if not Path(each.filename).is_relative_to(_PACKAGE)]
    place = f" ({Path(outside[-1].filename).name}, line {outside[-1].lineno})" if outside else ""
    return format_one_line(error) + place
