"""The learned impurity solver as a method."""

from dataclasses import dataclass

from ...errors import UnsupportedError
from ...problem import ImpurityProblem, ImpuritySolution
from ...util.storage import PathLike
from ...util.threads import limit_blas_threads


@dataclass(frozen=True)
class Learned:
    """A one-orbital solver: exact diagonalisation with three bath sites, plus a learned correction.

    Parameters
    ----------
    model : path, optional
        A file from `train_impurity_model`, to use instead of the shipped model.
    """

    model: PathLike | None = None

    def __call__(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None = None
    ) -> ImpuritySolution:
        """Solve `problem`, ignoring `guess`. Raise `UnsupportedError` outside the domain."""
        if len(problem.interaction) != 2:
            raise UnsupportedError(
                "The learned model is for one orbital, but this problem has "
                f"{len(problem.interaction)} spin-orbitals."
            )
        from .model import load_impurity_model
        from .prediction import predict_solution

        with limit_blas_threads():
            return predict_solution(load_impurity_model(self.model), problem)
