"""Thread limits, and independent tasks spread over threads or MPI ranks."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import scipy.linalg  # noqa: F401  (the controller only sees libraries that are already loaded)
from threadpoolctl import ThreadpoolController

from .ranks import Item, Result, distributed_map, map_on_ranks

_thread_limit = ContextVar("thread_limit", default=1)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside a ``with`` block, since the package's matrices are small.

    `map_tasks` uses as many threads as the user's BLAS limit allowed before the block.
    """
    blas = _get_blas_controller()
    thread_counts = [library.num_threads for library in blas.lib_controllers]
    if max(thread_counts, default=1) == 1:
        yield
        return
    token = _thread_limit.set(min(thread_counts))
    try:
        with blas.limit(limits=1):
            yield
    finally:
        _thread_limit.reset(token)


def map_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    costs: Sequence[float],
    max_threads: int,
) -> list[Result]:
    """Return ``[function(item) for item in items]``, from the MPI ranks or else from threads.

    Parameters
    ----------
    function, items, costs
        As in `map_on_ranks`.
    max_threads : int
        A limit on the thread count, besides that of `limit_blas_threads`.
    """
    thread_count = min(_thread_limit.get(), max_threads, len(items))
    if thread_count <= 1 or distributed_map.get() is not None:
        return map_on_ranks(function, items, costs)
    executor = ThreadPoolExecutor(thread_count)
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(cancel_futures=True)
