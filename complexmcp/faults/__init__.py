"""Faults. Each module of `kinds` defines some, and importing it makes them known to scenarios."""

import pkgutil
from importlib import import_module

from complexmcp.faults import kinds

for _module in pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}."):
    import_module(_module.name)
