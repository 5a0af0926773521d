"""Evaluation of a function once for each distinct object."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")


def map_distinct(
    function: Callable[..., Result], *arguments: Mapping[Key, Any]
) -> dict[Key, Result]:
    """Return ``{key: function(first[key], second[key], ...)}`` for mappings with the same keys.

    Keys whose arguments are the same objects share one call and one result, as the two spins of a
    paramagnetic solution do.
    """
    results = {}
    results_by_identity: dict[tuple[int, ...], Result] = {}
    for key in arguments[0]:
        values = [argument[key] for argument in arguments]
        identity = tuple(map(id, values))
        if identity not in results_by_identity:
            results_by_identity[identity] = function(*values)
        results[key] = results_by_identity[identity]
    return results
