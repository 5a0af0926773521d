"""The training sets of the shipped networks, and their training, from seeds."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config
from numpy.random import Generator

from ...lattice.sampling import CONTINUATION_LATTICES
from ...ml.sampling import draw_log_uniform
from ...util import storage
from ...util.arrays import Real
from ...util.threads import limit_blas_threads
from ..features import RECIPE
from ..network import Network
from ..pretrained import NETWORK_KEYS, load_network
from . import families, scoring, synthetic
from .examples import Examples, concatenate_examples, draw_examples
from .spectrum import Spectrum, compute_local_green, distort_spectrum, mix_spectra

logger = logging.getLogger(__name__)
TRAINING_SEED = 0
VALIDATION_SEED = 1
#: A refined network keeps this fraction of its initial weights, so that it forgets less of the
#: larger set that they were trained on. No benchmark varies it.
_START_FRACTION = 0.3


@dataclass(frozen=True)
class Family:
    """A source of spectra, its number of draws, and its probabilities in the two training sets."""

    draw_spectra: Callable[[Generator], list[Spectrum]]
    draw_count: int
    sigma_probability: float = 0.0
    green_probability: float = 0.0


#: The names seed the draws.
FAMILIES = {
    "hubbard": Family(families.draw_hubbard, 160, 0.40, 0.36),
    "coupled": Family(families.draw_coupled_lattice, 30, 0.08, 0.06),
    "impurity": Family(families.draw_impurity, 200, 0.12, 0.08),
    "ipt": Family(families.draw_ipt, 500, 0.06, 0.07),
    "discrete": Family(families.draw_discrete_bath, 400, 0.02, 0.01),
    "kanamori": Family(families.draw_kanamori, 120, 0.05, 0.04),
    "multiplets": Family(synthetic.draw_multiplets, 3000, 0.05, 0.04),
    "scales": Family(synthetic.draw_several_scales, 4000, 0.05, 0.03),
    "peaks": Family(synthetic.draw_peaks, 8000, 0.05, 0.17),
    "bands": Family(synthetic.draw_band, 3000, 0.04, 0.07),
    "poles": Family(synthetic.draw_isolated_poles, 4000, 0.04, 0.04),
    "fields": Family(synthetic.draw_random_field, 4000, 0.04, 0.03),
}
#: As Green's functions, these are mostly used as they are. The others are put on a random lattice.
_GENERIC_FAMILIES = ("peaks", "bands", "poles", "fields")
VALIDATION_FAMILY = Family(families.draw_cubic_hubbard, 5)


@dataclass(frozen=True)
class TrainingSize:
    """The amount of training. Each pair is for the self-energy and the Green's function."""

    chunk_size: int = 1000
    chunk_counts: tuple[int, int] = (22, 18)
    step_counts: tuple[int, int] = (2500, 2500)
    batch_size: int = 96
    learning_rate: float = 6e-4


REFINEMENT_SIZE = TrainingSize()
FULL_SIZE = TrainingSize(1000, (150, 60), (32_000, 12_000), learning_rate=1.5e-3)


def _draw_rows(family: Family, seed: list[int]) -> list[Real]:
    spectra = family.draw_spectra(np.random.default_rng(seed))
    return [np.r_[spectrum.level, spectrum.temperature, spectrum.weights] for spectrum in spectra]


def load_pool(data_directory: Path, name: str, family: Family, seed: int) -> Real:
    """Return a family's rows (level, temperature, *weights), cached in `data_directory`."""
    path = data_directory / f"{name}-{seed}-{family.draw_count}.npy"
    if not path.exists():
        logger.info("solving %d draws of %s", family.draw_count, name)
        draws = Parallel()(
            delayed(_draw_rows)(family, [seed, zlib.crc32(name.encode()), index])
            for index in range(family.draw_count)
        )
        rows = np.concatenate(draws).astype(np.float32)
        rows = rows[np.isfinite(rows).all(1) & (rows[:, 2:].sum(1) > 2e-3)]
        with storage.write_atomically(path) as temporary, temporary.open("wb") as file:
            np.save(file, rows)
    return np.load(path, mmap_mode="r")


def _convert_row(row: Real) -> Spectrum:
    return Spectrum(np.array(row[2:], float), float(row[0]), float(row[1]))


def _draw_member(rng: Generator, pools: dict[str, Real], is_green: bool) -> Spectrum:
    """Return a spectrum of a random family, mostly distorted."""
    probabilities = np.array(
        [
            FAMILIES[name].green_probability if is_green else FAMILIES[name].sigma_probability
            for name in pools
        ]
    )
    name = rng.choice(list(pools), p=probabilities / probabilities.sum())
    spectrum = _convert_row(pools[name][rng.integers(len(pools[name]))])
    if rng.random() < (0.4 if name in _GENERIC_FAMILIES else 0.8):
        spectrum = distort_spectrum(rng, spectrum)
    if not is_green:
        return spectrum
    if name in _GENERIC_FAMILIES and rng.random() < 0.85:
        return Spectrum(spectrum.weights / spectrum.weights.sum(), 0.0, spectrum.temperature)
    if rng.random() < 0.2:  # a crystal field
        spectrum = replace(spectrum, level=spectrum.level + rng.normal(0, 0.4))
    return compute_local_green(spectrum, CONTINUATION_LATTICES.draw_lattice(rng))


def draw_variant(rng: Generator, pools: dict[str, Real], is_green: bool) -> Spectrum:
    """Return a spectrum from `pools`: often distorted, mixed or at another temperature."""
    spectrum = _draw_member(rng, pools, is_green)
    if not is_green and rng.random() < 0.02:  # a band that hybridises with a correlated orbital
        green = _draw_member(rng, pools, True)
        spectrum = Spectrum(
            green.weights * draw_log_uniform(rng, 0.05, 1), rng.normal(0, 0.3), green.temperature
        )
    while rng.random() < (0.25 if is_green else 0.15):
        spectrum = mix_spectra(rng, spectrum, _draw_member(rng, pools, is_green))
    temperature = spectrum.temperature * rng.lognormal(0, 0.12)
    if temperature < 0.02 and rng.random() < 0.25:
        temperature = draw_log_uniform(rng, temperature, 0.06)
    elif 0.15 < temperature < 3 and rng.random() < 0.15:
        temperature = draw_log_uniform(rng, temperature, 3)
    return replace(spectrum, temperature=max(temperature, 7e-4))


def _write_chunk(
    path: Path, pools: dict[str, Real], count: int, is_green: bool, index: int
) -> None:
    rng = np.random.default_rng([TRAINING_SEED, int(is_green), index])
    draw_spectrum = partial(draw_variant, pools=pools, is_green=is_green)
    examples = draw_examples(rng, draw_spectrum, count, is_green=is_green)
    with storage.write_atomically(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **examples)  # type: ignore[arg-type]


def _read_chunk(path: Path) -> Examples:
    with np.load(path) as file:
        return dict(file)


def make_chunks(data_directory: Path, size: TrainingSize, is_green: bool) -> list[Path]:
    """Return the files of one network's examples, computing those that `data_directory` lacks."""
    pools = {
        name: load_pool(data_directory, name, family, TRAINING_SEED)
        for name, family in FAMILIES.items()
    }
    stem = f"{'green' if is_green else 'sigma'}-{size.chunk_size}"
    paths = [data_directory / f"{stem}-{index}.npz" for index in range(size.chunk_counts[is_green])]
    logger.info("making the examples %s", stem)
    Parallel()(
        delayed(_write_chunk)(path, pools, size.chunk_size, is_green, index)
        for index, path in enumerate(paths)
        if not path.exists()
    )
    return paths


def train_on_chunks(
    paths: list[Path], size: TrainingSize, is_green: bool, start: Network | None
) -> storage.Tree:
    """Return the stored form of one trained network, with the count and hash of its examples."""
    from .learning import TrainableNetwork, train_network

    examples = concatenate_examples([_read_chunk(path) for path in paths])
    rng = np.random.default_rng([TRAINING_SEED, int(is_green)])
    model = TrainableNetwork(rng, size.batch_size, is_green=is_green)
    if start is not None:
        model.import_network(start)
    step_count = size.step_counts[is_green]
    network = train_network(model, examples, step_count, rng, learning_rate=size.learning_rate)
    return {
        "network": network.to_stored(),
        "count": len(examples["scalars"]),
        "hash": storage.compute_data_hash(examples["weights"], examples["scalars"]),
    }


def average_networks(start: storage.Tree, refined: storage.Tree) -> storage.Tree:
    """Return the weighted mean of a stored network's weights before and after its refinement."""
    return {
        key: (values + _START_FRACTION * (start[key] - values.astype(float))).astype(values.dtype)
        for key, values in refined.items()
    }


def build_model(
    data_directory: Path, output: Path, size: TrainingSize | None = None, start: Path | None = None
) -> None:
    """Make the examples, train both networks, validate them and write the model.

    Parameters
    ----------
    data_directory : Path
        It keeps the spectra and the examples, so that a second call resumes. They are computed on
        every core, or on as many as the environment variable LOKY_MAX_CPU_COUNT gives.
    output : Path
    size : TrainingSize, optional
        By default `REFINEMENT_SIZE` with a `start`, and `FULL_SIZE` without.
    start : Path, optional
        A model file, whose network for Sigma gives the initial weights. Otherwise they are random.
        The network for G always starts from the trained one for Sigma.
    """
    size = size or (REFINEMENT_SIZE if start else FULL_SIZE)
    network = load_network(start) if start else None
    data_directory.mkdir(parents=True, exist_ok=True)
    with parallel_config(n_jobs=-1), limit_blas_threads():
        chunks = [make_chunks(data_directory, size, is_green) for is_green in (False, True)]
        pool = load_pool(data_directory, "cubic", VALIDATION_FAMILY, VALIDATION_SEED)
    sigma = train_on_chunks(chunks[0], size, False, network)
    green = train_on_chunks(chunks[1], size, True, Network.from_stored(sigma["network"]))
    if network is not None:
        sigma["network"] = average_networks(network.to_stored(), sigma["network"])
    write_model(output, [sigma, green], pool)


def write_model(output: Path, results: list[storage.Tree], validation_pool: Real) -> None:
    """Validate the two `results` of `train_on_chunks`, and write the model file `output`."""
    networks = [Network.from_stored(result["network"]) for result in results]
    spectra = [_convert_row(row) for row in validation_pool]
    with limit_blas_threads():
        validation = scoring.score_networks(networks, spectra, VALIDATION_SEED)
    record = {
        "recipe": RECIPE,
        "seed": TRAINING_SEED,
        "domain": "any causal self-energy or Green's function, with noise on G up to 1e-2 / D",
        "validation": validation,
        "examples": sum(result["count"] for result in results),
        "data_hash": " ".join(result["hash"] for result in results),
    }
    record |= {key: result["network"] for key, result in zip(NETWORK_KEYS, results, strict=True)}
    storage.save_model(output, "continuation", record)
