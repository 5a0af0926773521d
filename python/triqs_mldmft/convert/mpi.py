"""One result on every MPI rank: the master computes it, and the other ranks serve its requests."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, partial
from io import StringIO
from typing import Any, NamedTuple, TypeVar

from ..errors import import_required
from ..util.ranks import assign_items, distributed_map

T = TypeVar("T")


class _Outcome(NamedTuple):
    """The return value of a call, or its exception."""

    value: Any = None
    error: Exception | None = None


class _Request(NamedTuple):
    """A collective call: a picklable callable, or an index into `_Session.local_calls`."""

    call: Callable[[], Any] | int


@dataclass
class _Session:
    """The state of one `run_on_master` on one rank."""

    local_calls: Sequence[Callable[[], Any]]
    #: The outcome of the last collective call on this rank.
    last_outcome: _Outcome = field(default_factory=_Outcome)

    def execute(self, request: _Request) -> _Outcome:
        call = self.local_calls[request.call] if isinstance(request.call, int) else request.call
        self.last_outcome = _capture_outcome(call)
        return self.last_outcome


_master_session: ContextVar[_Session | None] = ContextVar("master_session", default=None)


@cache
def _import_triqs_mpi() -> Any:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):  # the import prints a banner
        return import_required("triqs.utility.mpi", "This feature")


def get_rank_count() -> int:
    """Return the number of MPI ranks."""
    return _import_triqs_mpi().size


def is_master() -> bool:
    """Return whether this is rank 0, which computes results and writes logs and files."""
    return _import_triqs_mpi().rank == 0


def gather_results(function: Callable[[], T]) -> list[T]:
    """Return the result of `function` on each rank. If it raises on any rank, all ranks raise."""
    if get_rank_count() == 1:
        return [function()]
    outcomes = _import_triqs_mpi().world.allgather(_capture_outcome(function))
    return [_unwrap_outcome(outcome) for outcome in outcomes]


def run_on_master(function: Callable[[], T], local_calls: Sequence[Callable[[], Any]] = ()) -> T:
    """Run `function` on the master, and return its result or raise its exception on every rank.

    Meanwhile the other ranks serve `call_on_all_ranks` and `util.ranks.map_on_ranks`. If `function`
    returns the result of the last `call_on_all_ranks`, each rank returns its own result of that
    call, which therefore need not be picklable.

    Parameters
    ----------
    function : callable
    local_calls : sequence of callables
        Collective calls that depend on data of this rank, in the same order on every rank.
    """
    if get_rank_count() == 1:
        return function()
    session = _Session(local_calls)
    if is_master():
        outcome = copy_context().run(_run_master_session, function, session)
        is_local = outcome.value is not None and outcome.value is session.last_outcome.value
        _broadcast_message(None if is_local else outcome)
        return _unwrap_outcome(outcome)
    while isinstance(message := _broadcast_message(None), _Request):
        session.execute(message)  # the master gets the same exception, if any, and broadcasts it
    return _unwrap_outcome(session.last_outcome if message is None else message)


def call_on_all_ranks(call: Callable[[], T]) -> T:
    """Make a collective call from the master inside `run_on_master`, and return its result there.

    `call` is picklable, or one of the `local_calls`, of which each rank runs its own.
    """
    session = _master_session.get()
    if session is None:
        return call()
    is_local = call in session.local_calls
    request = _Request(session.local_calls.index(call) if is_local else call)
    _broadcast_message(request)
    return _unwrap_outcome(session.execute(request))


def _run_master_session(function: Callable[[], Any], session: _Session) -> _Outcome:
    _master_session.set(session)
    distributed_map.set(_map_distributed)
    return _capture_outcome(function)


def _map_distributed(
    function: Callable[[Any], Any], items: list[Any], costs: Sequence[float] | None
) -> list[Any]:
    assignments = assign_items(
        range(len(items), 0, -1) if costs is None else costs, get_rank_count()
    )
    # Pickling first lets an unpicklable item raise before any rank waits in a collective call.
    tasks = [
        pickle.dumps((function, [items[index] for index in indices])) for indices in assignments[1:]
    ]
    call_on_all_ranks(partial(_start_tasks, tasks))
    own = _capture_outcome(lambda: [function(items[index]) for index in assignments[0]])
    outcomes = _gather_on_master(None)[1:]
    results = [_unwrap_outcome(own)] + [pickle.loads(_unwrap_outcome(each)) for each in outcomes]
    by_index = {
        index: result
        for indices, rank_results in zip(assignments, results, strict=True)
        for index, result in zip(indices, rank_results, strict=True)
    }
    return [by_index[index] for index in range(len(items))]


def _start_tasks(tasks: list[bytes]) -> None:
    """On each rank but the master, run its task and send the pickled results to the master."""

    def run_task() -> bytes:
        function, items = pickle.loads(tasks[_import_triqs_mpi().rank - 1])
        return pickle.dumps([function(item) for item in items])

    if not is_master():
        _gather_on_master(_capture_outcome(run_task))


def _gather_on_master(message: Any) -> Any:
    _wait_for_all_ranks()
    return _import_triqs_mpi().world.gather(message)


def _broadcast_message(message: Any) -> Any:
    # A message that cannot be pickled must raise before the barrier releases the other ranks.
    data = pickle.dumps(message)
    _wait_for_all_ranks()
    received = _import_triqs_mpi().bcast(data)
    return message if is_master() else pickle.loads(received)


def _wait_for_all_ranks() -> None:
    """Sleep in a barrier: a blocking collective call would occupy a core while it waits."""
    _import_triqs_mpi().barrier(poll_msec=0.1)


def _capture_outcome(function: Callable[[], Any]) -> _Outcome:
    try:
        return _Outcome(function())
    except Exception as error:
        return _Outcome(error=error)


def _unwrap_outcome(outcome: _Outcome) -> Any:
    if outcome.error is not None:
        raise outcome.error
    return outcome.value
