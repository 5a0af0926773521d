"""A ``map`` over MPI ranks for the numerical layers, which import neither TRIQS nor MPI."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
DistributedMap = Callable[[Callable[[Any], Any], list[Any], Sequence[float] | None], list[Any]]

#: Set by `convert.mpi.run_on_master` while the other ranks wait for requests.
distributed_map: ContextVar[DistributedMap | None] = ContextVar("distributed_map", default=None)


def map_on_ranks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    costs: Sequence[float] | None = None,
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed on all available MPI ranks.

    Ranks are available to the master inside `convert.mpi.run_on_master`, and the master takes part.
    Anywhere else, and inside `function`, this is a plain loop. An exception on any rank is raised.

    Parameters
    ----------
    function : callable
        A module-level function. It, the items and the results must be picklable.
    items : iterable
        Sorted by decreasing cost.
    costs : sequence of float, optional
        The relative cost of each item, for a better load balance than the order alone gives.
    """
    items = list(items)
    implementation = distributed_map.get()
    if implementation is None or len(items) < 2:
        return [function(item) for item in items]
    token = distributed_map.set(None)
    try:
        return implementation(function, items, costs)
    finally:
        distributed_map.reset(token)


def assign_items(costs: Sequence[float], rank_count: int) -> list[list[int]]:
    """Return the item indices of each rank: each item in turn goes to the least loaded rank."""
    loads = [0.0] * rank_count
    assignments: list[list[int]] = [[] for _ in range(rank_count)]
    for index, cost in enumerate(costs):
        rank = loads.index(min(loads))
        assignments[rank].append(index)
        loads[rank] += cost
    return assignments
