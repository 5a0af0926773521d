"""The training set of the shipped impurity model, and its training, from seeds."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from ....errors import UnsupportedError
from ....problem import ImpurityProblem
from ....util.storage import write_atomically
from ....util.threads import limit_blas_threads
from ..method import Learned
from .labels import AcceptanceRule, generate_labels
from .regression import Examples, make_examples, train_model

#: 5 % larger than the documented domain, so that its boundary is interior.
DOMAIN = {"beta_V": 105.0, "U_over_V": 21.0}
#: Consecutive labels can come from one DMFT loop, so they are held out in groups of this size.
_GROUP_SIZE = 50
#: The second stage accepts a problem with the minimum probability plus its error estimate over
#: the scale, and with a fixed probability outside the first model's domain.
_MIN_ACCEPTANCE = 0.1
_ACCEPTANCE_ERROR_SCALE = 2.5e-3
_OUT_OF_DOMAIN_ACCEPTANCE = 0.3
#: The first model trains for this fraction of the epochs.
_FIRST_MODEL_EPOCH_FRACTION = 1 / 8


def _write_chunk(
    path: Path, seed: tuple[int, int], size: int, acceptance_rule: AcceptanceRule | None
) -> None:
    first_group = (seed[0] * 1000 + seed[1]) * 1000
    groups = [first_group + index // _GROUP_SIZE for index in range(size)]
    with limit_blas_threads():
        rows, *columns = make_examples(generate_labels(seed, size, acceptance_rule), groups)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        np.savez(file, *rows, *columns)


def _write_missing_chunks(
    data_directory: Path,
    stage: int,
    chunk_count: int,
    size: int,
    jobs: int,
    acceptance_rule: AcceptanceRule | None = None,
) -> list[Path]:
    """Return the paths of all chunks of one stage, after generating those that do not exist."""
    paths = [data_directory / f"examples_{stage}_{index}.npz" for index in range(chunk_count)]
    tasks = [
        delayed(_write_chunk)(path, (stage, index), size, acceptance_rule)
        for index, path in enumerate(paths)
        if not path.exists()
    ]
    completed = Parallel(jobs, return_as="generator_unordered")(tasks)
    for _ in tqdm(completed, f"Stage {stage}", len(tasks), disable=None):
        pass
    return paths


def _read_chunks(paths: list[Path]) -> Examples:
    chunks = []
    for path in paths:
        with np.load(path) as arrays:
            chunks.append(list(arrays.values()))
    return Examples.from_chunks(chunks)


def _compute_acceptance_probability(model_path: Path, problem: ImpurityProblem) -> float:
    """Return the probability of labelling `problem`, which grows with the model's estimate."""
    try:
        estimate = Learned(model_path)(problem).error_estimate
    except UnsupportedError:
        return _OUT_OF_DOMAIN_ACCEPTANCE
    return _MIN_ACCEPTANCE + estimate / _ACCEPTANCE_ERROR_SCALE


def build_model(
    data_directory: Path,
    output: Path,
    *,
    chunks: tuple[int, int] = (70, 35),
    size: int = 1000,
    epochs: int = 200,
    jobs: int = -1,
) -> None:
    """Label random problems, train a first model, label more where its estimate is large, retrain.

    Parameters
    ----------
    data_directory : Path
        Receives the examples and the first model. An interrupted build resumes from them.
    output : Path
    chunks : (int, int)
        The number of files of examples in each of the two stages.
    size : int
        The number of problems in each file.
    epochs : int
    jobs : int
        The number of processes, as for joblib.
    """
    data_directory.mkdir(parents=True, exist_ok=True)
    paths = _write_missing_chunks(data_directory, 0, chunks[0], size, jobs)
    first_model_path = data_directory / "first_model.h5"
    if not first_model_path.exists():
        first_epochs = math.ceil(epochs * _FIRST_MODEL_EPOCH_FRACTION)
        model = train_model(_read_chunks(paths), "network", 0, epochs=first_epochs, domain=DOMAIN)
        model.save(first_model_path)
    acceptance_rule = partial(_compute_acceptance_probability, first_model_path)
    paths += _write_missing_chunks(data_directory, 1, chunks[1], size, jobs, acceptance_rule)
    train_model(_read_chunks(paths), "network", 0, epochs=epochs, domain=DOMAIN).save(output)
