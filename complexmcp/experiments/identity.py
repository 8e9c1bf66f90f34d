"""This module hashes an agent or a metric, so that a run does not resume after it has changed.

The hash covers:

- The source of a function, or of a class and its bases, without comments or layout.
- The globals that this source names, and so on from there. One that its own file or notebook
  assigns counts by the text of the assignments, and a string or an imported one by its value. A
  module of the user's that is named, as in `prompts.SYSTEM`, counts by all its source.
- Settings: a `partial`'s arguments, a function's defaults and closure, and an object's fields.
  One that is named like an API key is left out.
- The attribute `version`.

A library's code, and ours, counts by its name and version. Code with no source counts by name.

Raise `version` after any other change: to a data file, an environment variable or a command-line
argument (unless a global string is read from it), to a global or class attribute that a function
sets, to a module imported inside a function, or to an object nested in a library's object.
"""

import ast
import builtins
import linecache
import os
import re
import site
import sys
import sysconfig
import tokenize
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache, partial
from hashlib import blake2b
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

_Globals: TypeAlias = Mapping[str, Any]

_OUR_PACKAGES = ("complexmcp", "servers_sim")
_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_BY_VALUE = (type, FunctionType, str)
"""Text counts by value too, since a prompt or a model's name is often read from outside."""
_SECRET = re.compile(r"(api_?key|secret|password|(\b_?|api_|auth_|access_)token)$", re.IGNORECASE)
_METHODS = (FunctionType, staticmethod, classmethod, property)
_FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_distributions = cache(metadata.packages_distributions)


def identity_of(code: object, *, with_state: bool = False) -> str:
    """Return the hash of an agent factory or a metric.

    `with_state` adds the current values of the globals and class attributes that it uses. That
    tells a worker whether importing the agent gives the one that its caller has.
    """
    hasher = _Hasher(with_state)
    text = repr([hasher.describe(code), sorted({*hasher.globals.values()})])
    return blake2b(text.encode(), digest_size=16).hexdigest()


def is_user_code(scope: _Globals) -> bool:
    """Return whether a module's globals are the user's own. An editable install's are."""
    package: str = scope.get("__name__", "__main__").partition(".")[0]
    if package in _OUR_PACKAGES or package == "__main__":
        return package == "__main__"
    if not (file := scope.get("__file__")):
        return package not in sys.stdlib_module_names and package not in _distributions()
    folders = tuple(f"{each}{os.sep}" for each in _LIBRARIES)
    return "site-packages" not in Path(file).parts and not file.startswith(folders)


class _Hasher:
    """The hasher describes a value as plain data, and collects the globals that it names."""

    def __init__(self, with_state: bool) -> None:
        self.globals: dict[tuple[int, str], str] = {}
        self._with_state = with_state
        self._ancestors: list[int] = []

    def describe(self, value: Any, in_library: bool = False) -> object:
        if type(value) in (type(None), bool, int, float, str, bytes):
            return value
        if id(value) in self._ancestors or value is os.environ:
            return "omitted"
        self._ancestors.append(id(value))
        description = [self._describe_parts(value, in_library)]
        if callable(value) and not callable(version := getattr(value, "version", None)):
            description.append(self.describe(version))
        self._ancestors.pop()
        return description

    def _describe_parts(self, value: Any, in_library: bool) -> object:
        describe = partial(self.describe, in_library=in_library)
        match value:
            case list() | tuple():
                return [*map(describe, value)]
            case set() | frozenset():
                return sorted(repr(describe(each)) for each in value)
            case Mapping():
                return [describe(item) for item in value.items() if not _is_secret(item[0])]
            case partial():
                return describe([value.func, value.args, value.keywords])
            case MethodType():
                return describe([value.__func__, value.__self__])
            case ModuleType():
                return self._describe_module(vars(value))
            case type():
                return [self._describe_class(each) for each in value.__mro__]
            case FunctionType():
                return self._describe_function(value)
            case Enum(name=inner) | property(fget=inner) | object(__wrapped__=inner):
                return describe([type(value), inner])
        return self._describe_object(value, in_library)

    def _describe_object(self, value: object, in_library: bool) -> object:
        kind, fields = type(value), None
        package = kind.__module__.partition(".")[0]
        if package in _OUR_PACKAGES or is_user_code(_globals_of(kind)):
            fields = self.describe(object.__getstate__(value), in_library)
        elif package not in sys.stdlib_module_names or kind in (Namespace, SimpleNamespace):
            # Inside a library's object, further objects are connections and caches.
            fields = in_library or self.describe(object.__getstate__(value), in_library=True)
        # A path or a date shows its value in its repr. A lock shows only <its address>.
        return [self.describe(kind), fields or re.sub("<.*>", "", repr(value))]

    def _describe_module(self, scope: _Globals) -> object:
        if not is_user_code(scope):
            return _name_version(scope["__name__"])
        state = {k: v for k, v in scope.items() if self._with_state and not k.startswith("__")}
        return [[ast.unparse(_parse(each)) for each in _list_sources(scope)], self.describe(state)]

    def _describe_class(self, cls: type) -> object:
        # From Python 3.14, the function behind a class's annotations holds all of its state.
        members = {k: v for k, v in vars(cls).items() if not k.startswith("__annotate_")}
        functions = [each for each in members.values() if type(each) is FunctionType]
        own = [each for each in functions if each.__code__.co_qualname.startswith(cls.__qualname__)]
        scope = own[0].__globals__ if own else _globals_of(cls)
        if not is_user_code(scope):
            return [_name_version(cls.__module__), cls.__qualname__]
        nodes = _find_class(cls.__name__, scope, own[0].__code__ if own else None)
        self._add_global(cls.__qualname__, scope)
        counted = {name for name, each in members.items() if isinstance(each, _METHODS)}
        for statement in (each for node in nodes for each in node.body):
            # In a class that a function makes, an attribute may hold that function's argument.
            if _read_names(statement) - {*scope, *members, *vars(builtins)}:
                counted |= _assigned_names(statement)
        if self._with_state:
            counted |= {name for name in members if not name.startswith(("__", "_abc_"))}
        values = self.describe({name: members.get(name) for name in sorted(counted)})
        return [cls.__name__, [self._describe_source(node, scope) for node in nodes], values]

    def _describe_function(self, function: FunctionType) -> object:
        scope, code, closure = function.__globals__, function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                closure[name] = cell.cell_contents
        if not is_user_code(scope):
            held = self.describe(getattr(function, "__wrapped__", closure), in_library=True)
            return [_name_version(scope["__name__"]), code.co_qualname, held]
        source = _read_source(code.co_filename)
        texts = [self._describe_source(node, scope) for node in _find_function(code, source)]
        if code.co_filename == scope.get("__file__") and code not in _compile_functions(source):
            texts.append(source)  # It was edited after import, so match neither version.
        settings = [closure, function.__defaults__, function.__kwdefaults__]
        return [code.co_name, texts, self.describe(settings)]

    def _describe_source(self, node: ast.AST, scope: _Globals) -> str:
        for name in sorted(_read_names(node)):
            self._add_global(name, scope)
        return ast.unparse(node)

    def _add_global(self, name: str, scope: _Globals) -> None:
        if name not in scope or _is_secret(name) or (id(scope), name) in self.globals:
            return
        self.globals[id(scope), name] = ""
        texts = [self._describe_source(each, scope) for each in _find_assignments(name, scope)]
        by_value = self._with_state or not texts or isinstance(scope[name], _BY_VALUE)
        self.globals[id(scope), name] = repr([name, texts, by_value and self.describe(scope[name])])


def _is_secret(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET.search(name))


def _globals_of(cls: type) -> _Globals:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {"__name__": cls.__module__})


@cache
def _name_version(module: str) -> list[str]:
    """Return a module's name with its package's version. Scanning for that is the last resort."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return [module]
    if package in _OUR_PACKAGES:
        return [module, metadata.version("complexmcp")]
    stated = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if isinstance(stated, str):
        return [module, stated]
    return [module, *sorted(set(map(metadata.version, _distributions().get(package, []))))]


def _read_source(file: str) -> str:
    """Return a file's text as it is now, or a notebook cell's, which `linecache` holds."""
    with suppress(OSError), tokenize.open(file) as text:
        return text.read()
    return "".join(linecache.getlines(file))


def _list_sources(scope: _Globals) -> list[str]:
    """Return the source of a module, or the cells that IPython has run, the latest first."""
    return scope["_ih"][::-1] if "_ih" in scope else [_read_source(scope.get("__file__") or "")]


@lru_cache(maxsize=1024)
def _parse(source: str) -> ast.Module:
    with suppress(SyntaxError):
        return ast.parse(source)
    return ast.parse("")


@lru_cache(maxsize=64)
def _compile_functions(source: str) -> list[CodeType]:
    codes = [compile(_parse(source), "", "exec", dont_inherit=True)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return codes


def _find_function(code: CodeType, source: str) -> Iterator[ast.AST]:
    # Lambdas may share a line, so each is known by where its instructions lie.
    places = {(line or 0, column or 0) for line, _, column, _ in code.co_positions()}
    for node in ast.walk(_parse(source)):
        if isinstance(node, _FUNCTION_NODES) and getattr(node, "name", "<lambda>") == code.co_name:
            first = [*getattr(node, "decorator_list", ()), node][0]
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if first.lineno == code.co_firstlineno and any(start <= at < end for at in places):
                yield node


def _find_class(name: str, scope: _Globals, method: CodeType | None) -> list[ast.ClassDef]:
    """Find a class by one of its methods, or else by its name. In a notebook, `inspect` cannot."""
    for source in [_read_source(method.co_filename)] if method else _list_sources(scope):
        if found := [
            node
            for node in ast.walk(_parse(source))
            if isinstance(node, ast.ClassDef) and node.name == name
            if not method or node.lineno <= method.co_firstlineno <= (node.end_lineno or 0)
        ]:
            return found
    return []


def _find_assignments(name: str, scope: _Globals) -> Iterator[ast.AST]:
    """Yield the top-level statements that set a global, back to the cell that last replaced it."""
    for source in _list_sources(scope):
        nodes: list[ast.AST] = [*_parse(source).body]
        for node in nodes:
            if not isinstance(node, (*_FUNCTION_NODES, ast.ClassDef, ast.expr)):
                nodes += ast.iter_child_nodes(node)
        yield from (found := [each for each in nodes if name in _assigned_names(each)])
        if any(hasattr(each, "name") or name not in _read_names(each) for each in found):
            return


def _assigned_names(statement: ast.AST) -> set[str]:
    """Return the names that a statement sets. `CONFIG["key"] = 1` sets `CONFIG`."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.Assign(targets=targets):
            return {re.split(r"\W", ast.unparse(each))[0] for each in targets}
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return {re.split(r"\W", ast.unparse(target))[0]}
    return set()


def _read_names(node: ast.AST) -> set[str]:
    """Return the names that a node reads, but for the local variables of its functions."""
    names = {name for child in ast.iter_child_nodes(node) for name in _read_names(child)}
    match node:
        case ast.Name(id=name, ctx=ast.Load()) | ast.AugAssign(target=ast.Name(id=name)):
            names.add(name)
    for each in ast.walk(node) if isinstance(node, _FUNCTION_NODES) else ():
        match each:
            case ast.arg(arg=local) | ast.Name(id=local, ctx=ast.Store()):
                names.discard(local)
    return names
