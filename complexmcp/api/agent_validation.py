"""This module refuses a malformed agent before any episode runs, and without making one.

It refuses only what is sure to fail. The runner stops at whatever shows only once an agent exists.
"""

import ast
import inspect
from collections.abc import Callable
from functools import partial
from textwrap import dedent
from types import FunctionType
from typing import Any

from complexmcp.core.errors import ScenarioError
from complexmcp.runner.runner import takes_context

_EXPECTED = "async def solve_task(self, task_description)"
_LOOKUP_HOOKS = {"__getattr__", "__getattribute__"}
_WAYS_TO_SET = {"solve_task", "setattr", "__setattr__", "vars", "__dict__", "__class__"}
_PLAIN_VALUES = (ast.Constant, ast.Dict, ast.JoinedStr, ast.List, ast.Tuple)


def check_agent(factory: Callable[..., Any], name: str) -> None:
    """Raise `ScenarioError` if calling the factory with a registry cannot give an agent."""
    if problem := _find_problem(factory):
        raise ScenarioError(f"agent: {name} {problem}")


def _find_problem(factory: Callable[..., Any]) -> str | None:
    made = factory.func if isinstance(factory, partial) else factory
    if inspect.iscoroutinefunction(made):
        return f"is an async function; pass a class with `{_EXPECTED}`"
    if isinstance(made, type):
        has_own_new = any("__new__" in vars(base) for base in made.__mro__[:-1])
        if has_own_new or type(made).__call__ is not type.__call__:
            return None  # It may give an instance of another class.
        if inspect.isabstract(made):
            missing = sorted(vars(made)["__abstractmethods__"])
            advice = f"`{_EXPECTED}`" if missing == ["solve_task"] else ", ".join(missing)
            return f"is abstract; define {advice}"
        if problem := _find_method_problem(made):
            return problem
    if mismatch := _find_mismatch(factory, arguments=2 if takes_context(factory) else 1):
        advice = "it must take the registry first, and functools.partial can give it the rest"
        return f"cannot be called with the tool registry ({mismatch}); {advice}"
    return None


def _find_method_problem(cls: type) -> str | None:
    if _may_set_solve_task(cls):
        return None
    method = inspect.getattr_static(cls, "solve_task", None)
    if method is None:
        return f"has no solve_task method; define `{_EXPECTED}`"
    if not isinstance(method, FunctionType):
        return None
    if mismatch := _find_mismatch(method, arguments=2):
        return f"has a solve_task that cannot take the task ({mismatch}); write `{_EXPECTED}`"
    if inspect.isasyncgenfunction(method):
        return "has a solve_task that yields; return a TaskSolution"
    if not inspect.iscoroutinefunction(method) and _never_returns_awaitable(method):
        return "has a solve_task that must be declared with `async def`"
    return None


def _may_set_solve_task(cls: type) -> bool:
    """Return whether an instance could have another `solve_task` than its class shows."""
    members = [each for base in cls.__mro__[:-1] for each in vars(base).items()]
    return any(
        name in _LOOKUP_HOOKS
        or (isinstance(each, FunctionType) and not _WAYS_TO_SET.isdisjoint(each.__code__.co_names))
        for name, each in members
    )


def _find_mismatch(function: Callable[..., Any], arguments: int) -> str | None:
    """Return why a function cannot take this many arguments, or None if it may."""
    if hasattr(function, "__signature__"):  # A decorator may declare one that it does not enforce.
        return None
    if isinstance(function, FunctionType):  # The usual case needs no signature, which is slow.
        code = function.__code__
        if (code.co_argcount, code.co_kwonlyargcount) == (arguments, 0):
            return None
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError) as error:  # A partial's own arguments may not fit.
        return str(error.__cause__) if isinstance(error.__cause__, TypeError) else None
    try:
        signature.bind(*[None] * arguments)
    except TypeError as error:
        return str(error)
    return None


def _never_returns_awaitable(function: FunctionType) -> bool:
    """Return whether a plain function's source returns only solutions and literals.

    One that returns anything else may be handing back a coroutine, as a decorator's wrapper does.
    """
    try:
        (definition,) = ast.parse(dedent(inspect.getsource(function.__code__))).body
    except (OSError, SyntaxError, ValueError):
        return False
    if not isinstance(definition, ast.FunctionDef) or inspect.isgeneratorfunction(function):
        return False
    returned = [node.value for node in ast.walk(definition) if isinstance(node, ast.Return)]
    return all(each is None or _is_plain_value(each) for each in returned)


def _is_plain_value(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).rpartition(".")[2] == "TaskSolution"
    return isinstance(node, _PLAIN_VALUES)
