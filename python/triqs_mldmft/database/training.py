"""Training a model from a database."""

from typing import Any

from ..errors import InputError
from ..impurity.learned.training import regression as impurity
from ..impurity.learned.training.labels import Label
from ..lattice_problem import DMFTResult
from ..predictor import training as lattice
from ..predictor.model import Settings
from ..util.storage import PathLike, check_replaceable
from .storage import Database


def _read_converged_results(database: Database | PathLike) -> list[DMFTResult]:
    database = database if isinstance(database, Database) else Database(database)
    results = [result for result in database if result.converged]
    if not results:
        raise InputError(
            f"{database.path} holds no converged solution: add some with build_database."
        )
    return results


def train_lattice_model(
    database: Database | PathLike,
    output: PathLike,
    *,
    settings: Settings | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Write a model for ``LatticeSolver(model=output)``, and return its held-out errors.

    Whole lattices are held out if there are at least four, and otherwise whole ranges of U. The
    errors are those of the unrefined prediction. The model that is written is then trained on all
    solutions.

    Parameters
    ----------
    database : Database or path
        Points that did not converge are left out.
    output : path
    settings : Settings, optional
        ``Settings.paper()`` gives those of Arsenault et al.
    seed : int
    """
    check_replaceable(output, "lattice")
    model = lattice.train_model(_read_converged_results(database), settings or Settings(), seed)
    model.save(output)
    return model.record["validation"]


def train_impurity_model(
    database: Database | PathLike,
    output: PathLike,
    *,
    regressor: str = "kernel_ridge",
    seed: int = 0,
) -> dict[str, Any]:
    """Write a model for ``Solver(model=output)``, and return its held-out errors.

    Parameters
    ----------
    database : Database or path
        Only converged solutions from ED are used.
    output : path
    regressor : {"kernel_ridge", "network"}
        The network needs TensorFlow and tens of thousands of solutions.
    seed : int
    """
    check_replaceable(output, "impurity")
    results = [
        result for result in _read_converged_results(database) if result.solution.method == "ed"
    ]
    if not results:
        raise InputError("The database holds no solution from ED: build one with method='ed'.")
    examples = impurity.make_examples(
        [Label.from_solution(result.solution) for result in results],
        lattice.assign_validation_groups(results)[1].tolist(),
    )
    model = impurity.train_model(examples, regressor, seed)
    model.save(output)
    return model.record["validation"]
