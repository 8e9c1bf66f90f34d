"""The servers, recipes and scenarios of every installed catalogue.

A catalogue is a package named in the `complexmcp.catalogues` entry-point group. Its modules are
searched for servers and recipes, and its `SCENARIOS`, if it has one, is a folder of YAML files.
"""

import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from complexmcp.errors import ScenarioError
from complexmcp.scenario.model import Generated
from complexmcp.servers.pools import DEFAULT_LOCALE
from complexmcp.servers.server import SimServer
from complexmcp.servers.tables import Seeded, Table
from complexmcp.servers.toolbox import Toolbox
from complexmcp.tasks.generator.walk import Generator
from complexmcp.tasks.plan import Recipe
from complexmcp.tasks.task import Task

CACHED_SEEDS = 256

seeded_world = lru_cache(maxsize=CACHED_SEEDS)(Seeded)


class Catalogue:
    def __init__(self, modules: Iterable[ModuleType]) -> None:
        self.recipes: dict[str, Recipe] = {}
        self.scenarios: dict[str, Path] = {}
        members: list[object] = []
        for module in modules:
            members += vars(module).values()
            if folder := getattr(module, "SCENARIOS", None):
                self.scenarios |= {path.stem: path for path in sorted(folder.glob("*.yaml"))}
        for each in members:
            if isinstance(each, Recipe) and self.recipes.setdefault(each.name, each) is not each:
                raise ScenarioError(f'two recipes are named "{each.name}"')
        self.members = members
        """Everything that its modules define or import."""
        self.tables = sorted({each.name for each in members if isinstance(each, Table)})
        self.toolbox = Toolbox(dict.fromkeys(filter(_is_server, members)))
        self.task = lru_cache(maxsize=CACHED_SEEDS)(self._make_task)

    def _make_task(self, entry: str | Generated, seed: int, locale: str = DEFAULT_LOCALE) -> Task:
        seeded = seeded_world(seed, locale)
        if isinstance(entry, str):
            return self.recipes[entry].make(seeded, self.toolbox)
        return self._generator.make(seeded, entry.generate.steps, entry.generate.width)

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self.members, self.toolbox)


def _is_server(member: object) -> TypeGuard[type[SimServer]]:
    return isinstance(member, type) and issubclass(member, SimServer) and member is not SimServer


def modules_of(package: ModuleType) -> Iterator[ModuleType]:
    yield package
    for found in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
        yield import_module(found.name)


@cache
def installed() -> Catalogue:
    from importlib.metadata import entry_points

    points = sorted(entry_points(group="complexmcp.catalogues"), key=lambda point: point.name)
    return Catalogue(module for point in points for module in modules_of(point.load()))
