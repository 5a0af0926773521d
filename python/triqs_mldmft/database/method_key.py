"""The part of a point's key that identifies the impurity solver."""

import dis
import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..methods import describe_method
from ..problem import Method


def compute_method_keys(method: str | Method) -> list[str]:
    """Return the key under which `method` stores points, then any other that also identifies it.

    The key of a user's own callable is a hash of its code and of the values that it refers to.
    Version 0.1.0 stored its name alone, which identifies only a function defined at module level.
    """
    description = describe_method(method)
    if isinstance(method, str) or isinstance(description, dict):
        return [str(description)]
    module = getattr(method, "__module__", "__main__")
    key = _compute_digest([method, type(method).__call__], module, {})
    if isinstance(method, FunctionType) and "<" not in method.__qualname__:
        return [key, method.__qualname__]
    return [key]


def _compute_digest(value: Any, module: str, visited: dict[int, tuple[Any, str]]) -> str:
    """Return a hash of `value` that is the same in every run of a script.

    Named functions outside `module` and the main script count by their name. `visited` has each
    object, which keeps its id unique, and its hash. A pickle cannot serve: it excludes lambdas.
    """
    if isinstance(value, str | bytes | int | float | complex | None):
        return hashlib.sha256(repr(value).encode()).hexdigest()
    if id(value) not in visited:
        visited[id(value)] = (value, "cycle")
        digests = [_compute_digest(part, module, visited) for part in _list_parts(value, module)]
        if isinstance(value, set | frozenset):
            digests.sort()
        visited[id(value)] = (value, _compute_digest("".join(digests), module, visited))
    return visited[id(value)][1]


def _list_parts(value: Any, module: str) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, ModuleType | type):
        return [value.__name__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        if "<" not in value.__qualname__ and value.__module__ not in (module, "__main__"):
            return [value.__qualname__]
        closure = inspect.getclosurevars(value).nonlocals
        global_values = [value.__globals__.get(name) for name in _list_globals(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, global_values]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if hasattr(value, "__wrapped__"):  # a compiled function's own state differs between runs
        return [value.__wrapped__]
    with suppress(Exception):  # an object that cannot be pickled may raise any type
        state = value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in state]
    return [type(value), getattr(value, "__dict__", None)]


def _list_globals(code: CodeType) -> list[str]:
    """Return the global names that `code`, or code that is nested in it, reads."""
    names = [item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_GLOBAL"]
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names + [name for inner in nested for name in _list_globals(inner)]
