"""Random lattices for the training sets. All have D = 1 and a mean band energy of zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from ..util.arrays import Complex, Real
from .base import Lattice, evaluate_semicircle
from .general import DensityOfStates
from .regular import Bethe, Cubic, Square

_FAMILIES = ("bethe", "square", "cubic", "irregular")


@dataclass(frozen=True, eq=False)
class SemicircleMixture(Lattice):
    """A weighted sum of semicircular bands. A band of zero width is a pole.

    Parameters
    ----------
    centres, half_widths : (n_bands,) arrays
    weights : (n_bands,) array
        Non-negative. They are normalised to a sum of one.
    """

    centres: Real
    half_widths: Real
    weights: Real

    def scale_to_unit_width(self) -> SemicircleMixture:
        """Return the mixture of the same shape with D = 1 and a mean energy of zero."""
        centres = (self.centres - self.mean) / self.D
        return SemicircleMixture(centres, self.half_widths / self.D, self.weights)

    def _evaluate_near_band(self, z: Complex) -> Complex:
        bands = evaluate_semicircle(z[:, None] - self.centres, self.half_widths)
        return bands @ (self.weights / self.weights.sum())

    @cached_property
    def _moments(self) -> tuple[float, float]:
        mean = np.average(self.centres, weights=self.weights)
        variances = (self.centres - mean) ** 2 + self.half_widths**2 / 4
        return float(mean), float(np.sqrt(np.average(variances, weights=self.weights)))


@dataclass(frozen=True)
class LatticeDistribution:
    """A probability distribution over lattices.

    Parameters
    ----------
    cumulative_probabilities : three floats
        Of the Bethe, square and cubic lattices. The remainder are irregular bands.
    draw_hopping_ratio : function of a generator and the family's name
        Returns t'/t.
    draw_irregular_band : function of a generator
    """

    cumulative_probabilities: tuple[float, float, float]
    draw_hopping_ratio: Callable[[Generator, str], float]
    draw_irregular_band: Callable[[Generator], Lattice]

    def draw_lattice(self, rng: Generator) -> Lattice:
        """Return one lattice, with D = 1 and a mean band energy of zero."""
        family = _FAMILIES[np.searchsorted(self.cumulative_probabilities, rng.random(), "right")]
        ratio = self.draw_hopping_ratio(rng, family)
        if family == "bethe":
            return Bethe()
        if family == "irregular":
            return self.draw_irregular_band(rng)
        return make_unit_lattice(Square if family == "square" else Cubic, ratio)


def make_unit_lattice(lattice_class: type[Square | Cubic], ratio: float) -> Square | Cubic:
    """Return the square or cubic lattice with D = 1 and t'/t = `ratio`."""
    dimension = lattice_class.dimension
    t = 0.5 / np.sqrt(2 * dimension + 2 * dimension * (dimension - 1) * ratio**2)
    return lattice_class(t, t * ratio)


def draw_tabulated_band(rng: Generator) -> DensityOfStates:
    """Return a band with edges from a step to a cusp, a slope, and up to two peaks or dips."""
    energies = -np.cos(np.linspace(0, np.pi, 65))
    # A sharp band is far from a semicircle: long tails, strong asymmetry, van Hove peaks.
    is_sharp = rng.random() < 0.6
    mean_exponent = rng.uniform(-0.2, 2.6 if is_sharp else 1.6)
    exponents = (mean_exponent + rng.uniform(-1, 1, 2) * (1.2 if is_sharp else 0.5)).clip(-0.6)
    values = (1.002 + energies) ** exponents[0] * (1.002 - energies) ** exponents[1]
    for _ in range(rng.integers(is_sharp, 3)):
        height = rng.uniform(-0.6, 4 if is_sharp else 1.5)
        centre = rng.uniform(-0.8, 0.8) * rng.uniform(0.2, 1)
        values *= 1 + height / (1 + ((energies - centre) / rng.uniform(0.04, 0.35)) ** 2)
    band = DensityOfStates(energies, values)
    return DensityOfStates((energies - band.mean) / band.D, values)


def _draw_multiscale_mixture(rng: Generator) -> Lattice:
    band_count = rng.integers(2, 6)
    centres = rng.normal(0, 0.6, band_count)
    half_widths = np.exp(rng.uniform(-2.5, 0.5, band_count))
    weights = rng.dirichlet(np.ones(band_count))
    return SemicircleMixture(centres, half_widths, weights).scale_to_unit_width()


def _draw_impurity_ratio(rng: Generator, family: str) -> float:
    if family == "irregular":
        return 0.0
    ratio = rng.choice([0.0, rng.uniform(-0.4, 0.4)])
    return round(ratio, 1) if family == "cubic" else ratio


def _draw_continuation_ratio(rng: Generator, family: str) -> float:
    if family != "square":
        return 0.0
    return rng.choice([0, rng.uniform(-0.5, 0.5), rng.uniform(-1.1, 1.1)])


# The distributions behind the three shipped models. A change alters a model's training set.
PREDICTOR_LATTICES = LatticeDistribution(
    (0.04, 0.22, 0.44), lambda rng, family: rng.uniform(-0.35, 0.35), draw_tabulated_band
)
IMPURITY_LATTICES = LatticeDistribution(
    (0.25, 0.42, 0.55), _draw_impurity_ratio, _draw_multiscale_mixture
)
#: It has no cubic lattice, which is held out for validation.
CONTINUATION_LATTICES = LatticeDistribution(
    (0.62, 0.8, 0.8), _draw_continuation_ratio, draw_tabulated_band
)
