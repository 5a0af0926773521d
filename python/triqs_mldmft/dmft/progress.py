"""Reports of a running loop's progress, for a progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    """The state of a loop after one impurity solve.

    Attributes
    ----------
    iteration : int
        The number of iterations so far, over all the loops of one ``solve``.
    residual : float
        The relative change of the hybridisation in this iteration.
    tolerance : float
        The current loop ends at about this residual. A solve may run several loops.
    """

    iteration: int
    residual: float
    tolerance: float


ProgressCallback = Callable[[Progress], object]
_reporter: ContextVar[Callable[[float, float], None] | None] = ContextVar("reporter", default=None)


@contextmanager
def send_progress_to(callback: ProgressCallback | None) -> Iterator[None]:
    """Call `callback`, unless it is None, after each iteration of any loop inside this context."""
    iteration = 0

    def call_back(residual: float, tolerance: float) -> None:
        nonlocal iteration
        iteration += 1
        if callback:
            callback(Progress(iteration, residual, tolerance))

    token = _reporter.set(call_back)
    try:
        yield
    finally:
        _reporter.reset(token)


def report_progress(residual: float, tolerance: float) -> None:
    """Report one iteration to the callback of `send_progress_to`."""
    if reporter := _reporter.get():
        reporter(residual, tolerance)
