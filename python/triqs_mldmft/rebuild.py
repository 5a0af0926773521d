"""Rebuild a shipped model from its seeds: ``python -m triqs_mldmft.rebuild KIND DATA_DIRECTORY``.

The training data are saved in DATA_DIRECTORY as they are computed, so the same command resumes an
interrupted run.
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path

from .continuation.training import pretraining
from .database.building import build_database
from .database.training import train_lattice_model
from .errors import MLDMFTError
from .impurity.ed.method import ED
from .impurity.learned.training import build as impurity
from .predictor.samples import make_training_problems
from .util.storage import SHIPPED_MODEL_DIRECTORY, check_replaceable

_LATTICE_POINT_COUNT = 11_000


def _build_lattice_model(data_directory: Path, output: Path) -> None:
    database = build_database(
        data_directory / "lattice.h5",
        make_training_problems(_LATTICE_POINT_COUNT),
        method=ED(tolerance=1e-3, max_bath=6),
        tolerance=1e-4,
    )
    train_lattice_model(database, output)


_BUILDERS: dict[str, Callable[..., None]] = {
    "impurity": impurity.build_model,
    "lattice": _build_lattice_model,
    "continuation": pretraining.build_model,
}


def main() -> None:
    """Rebuild the model that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=_BUILDERS)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--output", type=Path, help="the model file (default: the package's own)")
    parser.add_argument(
        "--start", type=Path, help="a continuation model to take the initial weights from"
    )
    arguments = parser.parse_args()
    if arguments.start and arguments.kind != "continuation":
        parser.error(f"--start applies to the kind 'continuation', not to {arguments.kind!r}.")
    options = {"start": arguments.start} if arguments.start else {}
    output = arguments.output or SHIPPED_MODEL_DIRECTORY / f"{arguments.kind}.h5"
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    arguments.data_directory.mkdir(parents=True, exist_ok=True)
    try:
        check_replaceable(output, arguments.kind)
    except MLDMFTError as error:
        parser.error(str(error))
    _BUILDERS[arguments.kind](arguments.data_directory, output, **options)


if __name__ == "__main__":
    main()
