"""The error of CTHYB's G, max |G - G_exact| / max |G_exact|, before a run and after it.

tests/benchmarks/cthyb_noise.py reproduces the constants, and compares both with the real error.
"""

from typing import Any, NamedTuple

import numpy as np

from ..problem import ImpurityProblem
from ..util.arrays import Blocks
from .keywords import DEFAULTS
from .symmetry import average_equivalent_elements, label_equivalent_elements

#: Monte Carlo steps in a second of one core for one orbital, and the factor for each further one.
_STEPS_PER_SECOND = 1e6
_SPEED_FACTOR_PER_ORBITAL = 0.4
#: The largest of a thousand complex Gaussian numbers, in standard deviations.
_LARGEST_DEVIATION = 3.0
#: The constants of the formula in `predict_noise`.
_PREFACTOR = 0.6
_ORDER_EXPONENT = -0.75
_COUPLING_EXPONENT = 0.69
_DECORRELATION_STEPS = 21
_DECORRELATION_EXPONENT = 0.9
_BLOCK_SIZE_EXPONENT = 1.2
_ORBITAL_COUNT_EXPONENT = -0.2
_MIN_ORDER = 1e-6


class Statistics(NamedTuple):
    """The size of a Monte Carlo run. Each cycle ends with one measurement."""

    cycle_count: float
    step_count: float


def count_samples(keywords: dict[str, Any], flavour_count: int) -> Statistics:
    """Return the statistics of one rank for the `keywords` of ``solve`` and `flavour_count`."""
    settings = DEFAULTS | keywords
    cycle_count = settings["n_cycles"]
    length = settings["length_cycle"]
    if settings["max_time"] > 0:
        speed = _STEPS_PER_SECOND * _SPEED_FACTOR_PER_ORBITAL ** max(flavour_count / 2 - 1, 0)
        limit = settings["max_time"] * speed / length
        cycle_count = min(cycle_count, limit) if cycle_count >= 0 else limit
    cycle_count = float(max(cycle_count, 0))
    return Statistics(cycle_count, cycle_count * length)


def predict_noise(problem: ImpurityProblem, statistics: Statistics) -> float:
    r"""Return the expected error of a run with `statistics`, which is infinite without any.

    Let :math:`P = -\sum_n \mathrm{Im} \Delta(i\omega_n) / \omega_n`, averaged over the N flavours,
    which grows with the expansion order. Let B be the size of the largest block: most moves between
    two of its flavours are rejected. The error is

    .. math:: 0.6 (N / 2)^{-0.2} P^{-0.75} (1 + \beta U)^{0.69}
        \sqrt{1 / n_{cycles} + 21 N B^{1.2} P^{0.9} / n_{steps}}
    """
    if not statistics.cycle_count:
        return np.inf
    flavour_count = len(problem.interaction)
    widths = sum(weiss.imag.trace(axis1=1, axis2=2) for weiss in problem.weiss_iw.values())
    order = max(-float(np.sum(widths / problem.iw.imag)) / flavour_count, _MIN_ORDER)
    coupling = 1 + problem.beta * float(np.abs(problem.interaction).max())
    block_size = max(map(len, problem.flavours.values()))
    decorrelation = _DECORRELATION_STEPS * flavour_count * order**_DECORRELATION_EXPONENT
    decorrelation *= block_size**_BLOCK_SIZE_EXPONENT
    variance = 1 / statistics.cycle_count + decorrelation / statistics.step_count
    prefactor = _PREFACTOR * (flavour_count / 2) ** _ORBITAL_COUNT_EXPONENT
    return prefactor * order**_ORDER_EXPONENT * coupling**_COUPLING_EXPONENT * variance**0.5


def measure_noise(problem: ImpurityProblem, g_tau: Blocks, statistics: Statistics) -> float:
    """Return the error of a run, from the (n_tau, n, n) bins `g_tau` of each block.

    The scatter of the bins gives the white noise. A slowly flipping moment adds an error at low
    frequency that is smooth in tau, and shows as a difference between equivalent flavours. Where a
    flavour has no equivalent, `predict_noise` for `statistics` stands for that error.
    """
    deviation = 0.0
    g_iw = {}
    for block, bins in g_tau.items():
        step_count = len(bins) - 1
        variances = np.abs(np.diff(bins[1:-1], n=2, axis=0)) ** 2 / 6
        deviation = max(deviation, np.sqrt(variances.sum(axis=0).max()) / step_count)
        shift = np.exp(1j * np.pi * np.arange(step_count) / step_count)
        g_iw[block] = np.fft.ifft(shift[:, None, None] * bins[:-1], axis=0)
    labels = label_equivalent_elements(problem)
    mean_iw = average_equivalent_elements(g_iw, problem, labels)
    largest = max(np.abs(values).max() for values in mean_iw.values())
    if not largest > 0:
        return np.inf
    spread = max(np.abs(g_iw[block] - mean_iw[block]).max() for block in g_iw)
    error = float(max(_LARGEST_DEVIATION * deviation, spread) / largest)
    has_single_flavour = np.unique(labels.diagonal(), return_counts=True)[1].min() == 1
    return max(error, predict_noise(problem, statistics)) if has_single_flavour else error
