"""The self-consistent method: train on IPT pairs from the current Sigma(w), predict, and repeat.

It follows "Analytic continuation of the self-energy via Machine Learning techniques".
"""

import logging
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from ...errors import AccuracyWarning
from ...ipt.pairs import Pair, make_pair
from ...lattice import Lattice
from ...util.arrays import Complex, Real
from .. import pretrained
from ..estimate import Estimate
from ..observation import Observation
from .examples import concatenate_examples, draw_examples
from .families import convert_pair
from .learning import TrainableNetwork, train_network
from .spectrum import Spectrum

logger = logging.getLogger("triqs_mldmft")

#: The paper's factors gamma of the dynamic part of Sigma.
GAMMAS = (1.0, 1.2, 1.4, 1.6)
#: The paper's delta = 0.03 t, divided by the square lattice's D = 4 t.
DELTA = 0.03 / 4
#: Shifts of mu, in units of D.
MU_SHIFTS = (0, -0.03, 0.03, -0.08, 0.08, -0.16, 0.16, -0.3, 0.3)
#: The loop has converged when Im Sigma at w + i `_RESOLUTION` D changes by less than this fraction.
TOLERANCE = 0.04
_RESOLUTION = 0.05
MAX_ITERATIONS = 8
_EXAMPLE_COUNT = 500
#: Training steps in the first iteration and in each later one.
_STEP_COUNTS = (400, 150)


def generate_training_pairs(
    sigma_w: Complex, w: Real, lattice: Lattice, mu: float, u: float, beta: float, *, n_iw: int = 0
) -> Iterator[tuple[float, Pair]]:
    """Yield each mu and its IPT pair, for the Weiss fields of gamma times Sigma's dynamic part.

    `sigma_w` is given at `w` + i delta, on a grid that `make_pair` accepts.
    """
    static = (sigma_w[0].real + sigma_w[-1].real) / 2
    for gamma in GAMMAS:
        scaled = static + gamma * (sigma_w - static)
        for shifted_mu in mu + lattice.D * np.array(MU_SHIFTS):
            green = lattice(w + 1j * DELTA * lattice.D + shifted_mu - scaled)
            yield shifted_mu, make_pair(w, w - 1 / green - scaled, u, beta, n_iw=n_iw)


def _choose_spectrum(rng: Generator, spectra: list[Spectrum]) -> Spectrum:
    return spectra[rng.integers(len(spectra))]


def _estimate_green_noise(observation: Observation, lattice: Lattice, mu: float) -> float:
    """Return the noise on G, in units of 1 / D, that the errors of the data correspond to."""
    iw = 1j * observation.data.y[0, :8] * observation.scale
    green = lattice(iw + mu - observation.cleaned.smooth(iw)[:, 0, 0])
    return float(np.median(observation.cleaned.error[: len(iw)] * np.abs(green) ** 2)) * lattice.D


def continue_orbital(
    observation: Observation, lattice: Lattice, mu: float, u: float, rng: Generator
) -> Estimate:
    """Iterate from a constant Sigma until Im Sigma converges, for this Hubbard model."""
    unit = lattice.D
    step = DELTA * unit / 1.5
    half_count = int((3 * unit + abs(u) + abs(mu - lattice.mean - u / 2)) / step)
    w = np.arange(-half_count, half_count + 1) * step
    sigma_w = np.full(len(w), observation.constant, complex)
    previous = np.full(len(w[::5]), np.inf)
    noise = _estimate_green_noise(observation, lattice, mu)
    model = TrainableNetwork(rng, batch_size=32)
    chunks = []
    for iteration in range(MAX_ITERATIONS):
        pairs = generate_training_pairs(sigma_w, w, lattice, mu, u, observation.beta)
        spectra = [
            convert_pair(pair, shifted_mu - lattice.mean, unit) for shifted_mu, pair in pairs
        ]
        spectra = [spectrum for spectrum in spectra if spectrum.weights.sum() > 1e-8]
        draw_spectrum = partial(_choose_spectrum, spectra=spectra)
        chunks.append(draw_examples(rng, draw_spectrum, _EXAMPLE_COUNT, noise))
        # Earlier examples stay in the set and the learning rate falls, which damps the loop.
        examples = concatenate_examples(chunks)
        rate = 1e-3 / (1 + iteration)
        network = train_network(
            model, examples, _STEP_COUNTS[iteration > 0], rng, learning_rate=rate
        )
        estimate = pretrained.propose_spectra(observation, network, rng).estimate
        estimate = estimate.with_exact_moments(observation.constant, observation.weight)
        sigma_w = estimate(w + 1j * DELTA * unit)
        broadened = estimate(w[::5] + 1j * _RESOLUTION * unit).imag
        change = np.abs(broadened - previous).sum() / np.abs(broadened).sum()
        logger.info("Continuation, iteration %d: Im Sigma changed by %.3f", iteration + 1, change)
        if change < TOLERANCE:
            return estimate
        previous = broadened
    warnings.warn(
        f"Im Sigma still changed by {change:.0%} after {MAX_ITERATIONS} iterations: compare with "
        "method='pretrained'.",
        AccuracyWarning,
        stacklevel=2,
    )
    return estimate
