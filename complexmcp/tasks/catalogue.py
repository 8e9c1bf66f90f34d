"""This module finds the servers, recipes, faults and scenarios of a set of catalogues.

A catalogue is a package named in the `complexmcp.catalogues` entry-point group, or a package or
file that a scenario names. Its modules are searched for servers and recipes. Its `SCENARIOS`, if it
has one, is a folder of YAML files, and its `VERSION` goes up whenever its worlds or tasks change.
"""

import pkgutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from hashlib import blake2b
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard, cast
from weakref import WeakValueDictionary

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from complexmcp.core.caching import cache_by_seed
from complexmcp.core.errors import ScenarioError
from complexmcp.core.user_code import load_module
from complexmcp.scenario.model import CatalogueRule, Rule, parse_rule
from complexmcp.scenario.section import explain
from complexmcp.tasks.functions import mark_as_catalogue
from complexmcp.tasks.generator.grammar import find_grammars
from complexmcp.tasks.generator.task_generator import TaskGenerator
from complexmcp.tasks.jobs import Job
from complexmcp.tasks.recipe import Recipe
from complexmcp.tasks.task import Task
from complexmcp.world.server import SimServer
from complexmcp.world.tables import DEFAULT_LOCALE, InitialState, Table
from complexmcp.world.toolbox import Toolbox, find_flaws

_states_in_use: WeakValueDictionary[tuple[int, str, bool], InitialState] = WeakValueDictionary()


def seeded_world(
    seed: int, locale: str = DEFAULT_LOCALE, long_new_ids: bool = True
) -> InitialState:
    """Return the initial state that all tasks and episodes on a seed share."""
    return _find_initial_state(seed, locale, long_new_ids)


@cache_by_seed
def _find_initial_state(seed: int, locale: str, long_new_ids: bool) -> InitialState:
    """Return the same object for as long as anything holds it, since other caches key on it."""
    key = seed, locale, long_new_ids
    return _states_in_use.setdefault(key, InitialState(seed, locale, "", long_new_ids))


class Catalogue:
    """A catalogue holds what some packages define, and caches the tasks made from them."""

    def __init__(self, packages: Iterable[ModuleType]) -> None:
        self.packages = tuple(dict.fromkeys(packages))
        versions = "\n".join(sorted(map(_version_of, self.packages)))
        self.fingerprint = blake2b(versions.encode(), digest_size=8).hexdigest()
        """Results can be compared only if they come from catalogues with the same fingerprint."""
        self.recipes: dict[str, Recipe] = {}
        self.scenarios: dict[str, Path] = {}
        members: list[object] = []
        for module in (each for package in self.packages for each in modules_of(package)):
            mark_as_catalogue(module.__name__)
            members += vars(module).values()
            if isinstance(folder := getattr(module, "SCENARIOS", None), Path):
                self.scenarios |= {path.stem: path for path in sorted(folder.glob("*.yaml"))}
        for each in members:
            if isinstance(each, Recipe) and self.recipes.setdefault(each.name, each) is not each:
                raise ScenarioError(f'two recipes are named "{each.name}"')
        self.jobs: dict[str, Job] = {}
        for each in members:
            if isinstance(each, Job) and self.jobs.setdefault(each.name, each) is not each:
                raise ScenarioError(f'two jobs are named "{each.name}"')
        self.faults = _index_faults(members)
        """The kinds of fault that it adds to the built-in ones."""
        self.members = members
        """Everything that its modules define or import."""
        self.tables = _index_tables(each for each in members if isinstance(each, Table))
        self.toolbox = Toolbox(dict.fromkeys(filter(_is_server, members)))
        self.task = cache_by_seed(self._make_task)
        self.generate = cache_by_seed(self._generate)
        self.generator_for = cache(self._make_generator_for)

    def load_rules(self, rules: Sequence[Rule]) -> tuple[Rule, ...]:
        """Return the rules, each as an instance of its kind, be that built in or defined here."""
        loaded = []
        for place, rule in enumerate(rules):
            try:
                is_data = isinstance(rule, CatalogueRule)
                loaded.append(
                    self.parse_rule(rule.model_dump(exclude_none=True)) if is_data else rule
                )
            except ValidationError as invalid:
                raise ScenarioError(f"faults[{place}].{explain(invalid)}") from None
            except PydanticCustomError as problem:
                key = (problem.context or {})["key"]
                raise ScenarioError(f"faults[{place}].{key}: {problem.message()}") from None
        return tuple(loaded)

    def parse_rule(self, data: Mapping[str, Any]) -> Rule:
        return cast("Rule", parse_rule(data, Rule.kinds | self.faults))

    def _make_task(
        self, recipe: str, seed: int, locale: str = DEFAULT_LOCALE, long_new_ids: bool = True
    ) -> Task:
        return self.recipes[recipe].make(seeded_world(seed, locale, long_new_ids), self.toolbox)

    def _generate(
        self,
        steps: int,
        width: int | None,
        seed: int,
        locale: str,
        long_new_ids: bool = True,
        servers: tuple[str, ...] = (),
        keep: tuple[int, ...] = (),
    ) -> Task:
        seeded = seeded_world(seed, locale, long_new_ids)
        return self.generator_for(servers).make(seeded, steps, width, keep)

    def _make_generator_for(self, servers: tuple[str, ...]) -> TaskGenerator:
        whole = self._generator
        return TaskGenerator(self.members, self.toolbox, servers) if servers else whole

    @cached_property
    def _generator(self) -> TaskGenerator:
        """The generator tries added grammars first, so that a typo stops a sweep at its start."""
        generator = TaskGenerator(self.members, self.toolbox)
        installed = find_grammars(load_installed().members)
        added = [each for each in find_grammars(self.members) if each not in installed]
        for problem in generator.find_unfit(added):
            warnings.warn(problem, stacklevel=1)
        return generator


def _is_server(member: object) -> TypeGuard[type[SimServer]]:
    return isinstance(member, type) and issubclass(member, SimServer) and member is not SimServer


def _index_faults(members: Iterable[object]) -> dict[str, type[Rule]]:
    named: dict[str, type[Rule]] = {}
    for each in members:
        if not (isinstance(each, type) and issubclass(each, Rule) and each.own_kind):
            continue
        if named.setdefault(each.own_kind, each) is not each:
            raise ScenarioError(f'two kinds of fault are named "{each.own_kind}"')
    return named


def _index_tables(tables: Iterable[Table[Any]]) -> dict[str, Table[Any]]:
    """Return tables by name, and refuse two of one name, which grading would mix up."""
    named: dict[str, Table[Any]] = {}
    for table in sorted(tables, key=lambda each: each.name):
        if named.setdefault(table.name, table) is not table:
            raise ScenarioError(
                f'two tables are named "{table.name}"; rename one or its file, '
                "or if one listed file imports another, make a package of them"
            )
    return named


def _version_of(package: ModuleType) -> str:
    """Return a package's name with its `VERSION`, or else with hashes of its source.

    The package's location plays no part.
    """
    if hasattr(package, "VERSION") and hasattr(package, "__path__"):
        return f"{package.__name__} {package.VERSION}"
    files = [Path(each.__file__) for each in modules_of(package) if each.__file__]
    hashes = [f"{file.name} {blake2b(file.read_bytes()).hexdigest()}" for file in files]
    return " ".join([package.__name__.rpartition(".")[2], *hashes])


def modules_of(package: ModuleType) -> Iterator[ModuleType]:
    yield package
    for found in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
        yield load_module(found.name)


@cache
def load_installed() -> Catalogue:
    """Return the catalogue of the packages that are registered as entry points."""
    from importlib.metadata import entry_points

    points = sorted(entry_points(group="complexmcp.catalogues"), key=lambda point: point.name)
    return Catalogue(point.load() for point in points)


Rule.list_installed_kinds = lambda: load_installed().faults


def load_extended(sources: Sequence[str]) -> Catalogue:
    """Return the installed catalogue plus these files and packages. Edited files are reloaded."""
    return _with_packages(tuple(map(load_module, sources)))


@lru_cache(maxsize=16)
def _with_packages(packages: tuple[ModuleType, ...]) -> Catalogue:
    catalogue = Catalogue([*load_installed().packages, *packages])
    added = [name for name in catalogue.toolbox.tools if name not in load_installed().toolbox.tools]
    if flaw := next(find_flaws(catalogue.toolbox, added), None):
        raise ScenarioError(flaw)
    return catalogue
