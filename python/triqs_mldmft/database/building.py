"""Building a database of converged DMFT solutions, on local cores or under MPI."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import as_completed
from dataclasses import replace
from functools import partial
from typing import Any

from ..convert import mpi
from ..dmft import find_coexisting_solution, solve_dmft
from ..errors import InputError, import_required
from ..lattice_problem import LatticeProblem
from ..methods import make_loop_methods
from ..problem import DEFAULT_TOLERANCE, Method
from ..util.storage import PathLike
from .method_key import compute_method_keys
from .records import Record, compute_problem_key, encode_record
from .sampling import check_point_count
from .storage import Database, open_writer

logger = logging.getLogger("triqs_mldmft")

#: The tolerance of a named impurity solver. Training data must be more accurate than a prediction.
_IMPURITY_TOLERANCE = DEFAULT_TOLERANCE / 4

#: A problem and its key.
Point = tuple[int, LatticeProblem]
#: A function that yields the records of each point, in any order.
PointSolver = Callable[[list[Point]], Iterator[list[Record]]]


def build_database(
    path: PathLike,
    problems: Iterable[LatticeProblem],
    *,
    method: str | Method = "ed",
    workers: int | None = None,
    tolerance: float = 2e-5,
    max_iterations: int = 100,
    progress: bool | None = None,
) -> Database:
    """Solve and add each problem that the file lacks. The same call resumes a killed run.

    Under ``mpirun`` every rank calls this: the master writes, and the other ranks solve.

    Parameters
    ----------
    path : path
        A new or an existing database.
    problems : iterable of LatticeProblem
        From `grid_problems` or `random_problems`, or your own.
    method : str or method
        "ed", "ipt", "learned", "auto", or a configured method such as ``ED(n_bath=6)``. Your own
        callable is identified by its code and the values that it refers to: if either changes,
        the problems are solved again.
    workers : int, optional
        Local processes; one per core by default. Ignored under MPI.
    tolerance, max_iterations
        Of each loop; see `solve_dmft`. A point that does not converge is stored, marked as such.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal and under MPI.
    """
    solver, surrogate = make_loop_methods(method, _IMPURITY_TOLERANCE)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, or None for one per core, got {workers}.")
    problems = list(problems)
    check_point_count(len(problems))
    for problem in problems:
        if not isinstance(problem, LatticeProblem):
            raise InputError(
                f"problems must be LatticeProblem objects, got {problem!r:.60}: use grid_problems "
                "or random_problems."
            )
    settings = [(key, float(tolerance), int(max_iterations)) for key in compute_method_keys(method)]
    points = {
        tuple(compute_problem_key(problem, *setting) for setting in settings): problem
        for problem in problems
    }
    task = partial(
        _solve_point,
        method=solver,
        surrogate=surrogate,
        tolerance=tolerance,
        max_iterations=max_iterations,
    )
    uses_mpi = _is_futures_launch() or mpi.get_rank_count() > 1
    if progress is None:
        progress = uses_mpi or sys.stderr.isatty()
    add_points = partial(_add_missing_points, path, points, progress)
    if uses_mpi:
        _call_with_mpi_executor(lambda executor: add_points(partial(_map_on_ranks, executor, task)))
    else:
        add_points(partial(_map_on_cores, workers, task))
    database = Database(path)
    if failure_count := database.summary()["not_converged"]:
        logger.warning(
            "%d of the %d records in %s did not converge; training skips them.",
            failure_count,
            len(database),
            path,
        )
    return database


def _add_missing_points(
    path: PathLike,
    points: dict[tuple[int, ...], LatticeProblem],
    progress: bool,
    solve_points: PointSolver,
) -> None:
    """Solve the `points` that have none of their keys in the file, and store each by its first."""
    with open_writer(path) as writer:
        missing = [
            (keys[0], problem) for keys, problem in points.items() if writer.keys.isdisjoint(keys)
        ]
        progress_bar = import_required("tqdm", "The progress bar").tqdm(
            solve_points(missing),
            total=len(points),
            initial=len(points) - len(missing),
            unit="point",
            disable=not progress,
        )
        for records in progress_bar:
            writer.add_records(records)


def _solve_point(point: Point, method: Method, **options: Any) -> list[Record]:
    """Return the record from a metallic start, and that of a second solution if there is one."""
    key, problem = point
    result = solve_dmft(problem, method, **options)
    other = find_coexisting_solution(result, method, **options) if result.converged else None
    if other is None:
        return [encode_record(result, key)]
    return [encode_record(replace(result, coexisting=True), key), encode_record(other, key, 1)]


def _map_on_cores(
    workers: int | None, task: Callable, points: list[Point]
) -> Iterator[list[Record]]:
    joblib = import_required("joblib", "Building a database")
    workers = max(1, min(workers or joblib.cpu_count(), len(points)))
    # With larger batches, a kill would lose the finished points of an unfinished batch.
    pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    return pool(joblib.delayed(task)(point) for point in points)


def _map_on_ranks(executor: Any, task: Callable, points: list[Point]) -> Iterator[list[Record]]:
    futures = [executor.submit(task, point) for point in points]
    try:
        yield from (future.result() for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


def _is_futures_launch() -> bool:
    """Return whether ``python -m mpi4py.futures`` runs the script, on the master only."""
    return "mpi4py.futures" in sys.orig_argv


def _call_with_mpi_executor(function: Callable[[Any], None]) -> None:
    """Call `function` on the master, with an executor whose workers are the other ranks."""
    futures = import_required("mpi4py.futures", "Building a database under MPI")
    if _is_futures_launch():
        # With main=True each worker would run the script too.
        with futures.MPIPoolExecutor(main=False) as executor:
            function(executor)
        return

    def run_executor() -> None:
        with futures.MPICommExecutor() as executor:
            if executor is not None:
                function(executor)

    mpi.gather_results(run_executor)  # raises the master's exception on every rank
