"""Tells a user's own code from installed libraries."""

import site
import sys
import sysconfig
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

_OURS = ("complexmcp", "servers_sim")
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_distributions = cache(metadata.packages_distributions)


@cache
def is_users(module: str, file: str | None) -> bool:
    """An editable install counts as the user's, since it changes without a new version."""
    package = module.partition(".")[0]
    if package in _OURS:
        return False
    if module == "__main__" or not file:
        return package not in sys.stdlib_module_names and (
            module == "__main__" or package not in _distributions()
        )
    path = Path(file)
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def file_of(module: object) -> str | None:
    """Read without `getattr`, which would wake a lazy module."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__").get("__file__") if is_module else None


def user_modules() -> list[ModuleType]:
    """Those that have been loaded from files, apart from the running script."""
    return [
        module
        for name, module in list(sys.modules.items())
        if (file := file_of(module))
        and is_users(name, file)
        and module.__name__ == name != "__main__"
    ]


@cache
def edition(package: str) -> str:
    """A top-level package's name and version."""
    if package in sys.stdlib_module_names:
        return package
    names = ["complexmcp"] if package in _OURS else _distributions().get(package, [])
    return " ".join([package, *sorted(set(map(metadata.version, names)))])
