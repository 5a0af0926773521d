"""The features of a lattice problem. Energies are in units of D, from the mean band energy.

The filling is either the shift (mu - U/2) / D or the doping n - 1. Both are odd under the
particle-hole transformation.

The numbers in the formulas define the features, so a change needs a new `model.RECIPE` and a
new training. They were chosen by hand on held-out lattices, and no benchmark reproduces them.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..bath.scalar import BathFitProblem
from ..lattice import Bethe, Lattice
from ..lattice_problem import LatticeProblem
from ..numerics.causal import fit_causal_poles
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Real

DESCRIPTORS = ("band", "bath", "legendre")

#: The points at which the bare hybridisation is sampled.
_BAND_POINTS = 1j * np.array([0.12, 0.35, 1.0])
# The sizes of the descriptors of Arsenault et al.
_BATH_SITE_COUNT = 5
_LEGENDRE_COUNT = 20
_FREQUENCY_COUNT = 1025
#: The approximate U of the Mott transition.
_CRITICAL_U = 2.4
#: Common lattices have no insulator below this U.
_MIN_INSULATOR_U = 1.6


class ScaledModel(NamedTuple):
    """A Hubbard model in units of D, without its filling.

    `band` is the bare hybridisation minus that of the Bethe lattice, at `_BAND_POINTS`.
    """

    lattice: Lattice
    beta: float
    u: float
    band: Complex

    @classmethod
    def from_problem(cls, problem: LatticeProblem) -> ScaledModel:
        lattice = problem.lattice
        band = _compute_bare_hybridisation(lattice, _BAND_POINTS) - Bethe()(_BAND_POINTS) / 4
        return cls(lattice, problem.beta * lattice.D, problem.u / lattice.D, band)

    @property
    def shape(self) -> Real:
        """The particle-hole even parts of `band`, followed by the odd parts."""
        return np.r_[self.band.imag, self.band.real]


def _compute_bare_hybridisation(lattice: Lattice, z: Complex) -> Complex:
    return z - 1 / (lattice.D * lattice(lattice.mean + lattice.D * z))


@lru_cache(maxsize=64)
def _expand_hybridisation(descriptor: str, lattice: Lattice, beta: float) -> Real:
    """Return the paper's descriptors of Delta_0: fitted bath sites, or Legendre coefficients."""
    iw = 1j * compute_frequencies(beta, _FREQUENCY_COUNT)
    delta_iw = _compute_bare_hybridisation(lattice, iw)
    if descriptor == "legendre":
        return fit_causal_poles(delta_iw, beta).legendre(beta, _LEGENDRE_COUNT).ravel()
    target = BathFitProblem.from_matsubara(delta_iw, beta, weiss=False)
    bath = target.find_bath(_BATH_SITE_COUNT)
    return np.r_[bath.energies, bath.amplitudes[0]]


def uses_doping(descriptor: str, phase: str) -> bool:
    """Return whether the filling feature is the doping. A metal is smoother in that than in mu."""
    return descriptor == "band" and phase == "metal"


def compute_features(
    descriptor: str, phase: str, model: ScaledModel, filling: float
) -> tuple[Real, Real]:
    """Return the input of a regression.

    Parameters
    ----------
    descriptor : one of `DESCRIPTORS`
    phase : "metal" or "insulator"
    model : ScaledModel
    filling : float
        The doping if `uses_doping`, and else the shift.

    Returns
    -------
    features : (n_features,) array
    signs : (n_features,) array
        The particle-hole parity of each feature. It is empty for descriptors without a parity.
    """
    if descriptor != "band":
        expansion = _expand_hybridisation(descriptor, model.lattice, model.beta)
        return np.r_[expansion, model.u, model.u / 2 + filling, np.log(model.beta)], np.empty(0)
    compute_parts = _compute_metal_features if phase == "metal" else _compute_insulator_features
    phase_even, phase_odd = compute_parts(model.u, model.beta, filling)
    even = [np.log(model.beta), *model.band.imag, *phase_even]
    odd = [*model.band.real, *phase_odd]
    return np.r_[even, odd], np.repeat([1.0, -1.0], [len(even), len(odd)])


def _compute_metal_features(u: float, beta: float, doping: float) -> tuple[list, list]:
    # Around the Mott point, Z and the jump of mu vary as the two parts of a complex square root, as
    # in Gutzwiller's approximation. In these coordinates the solution is nearly smooth there too.
    broadened_doping = np.hypot(doping, 0.2 / beta)
    root = np.sqrt(_CRITICAL_U - u + 8j * broadened_doping)
    even = [u, np.arcsinh(2 * u), np.log(root.real), root.real]
    odd = [doping, root.imag * doping / broadened_doping]
    return even, odd


def _compute_insulator_features(u: float, beta: float, shift: float) -> tuple[list, list]:
    u = max(u, _MIN_INSULATOR_U)
    # The fourth roots of the Boltzmann factors of carriers in the two Hubbard bands.
    electrons, holes = np.exp(np.minimum(beta * (np.array([shift, -shift]) + 1 - u / 2) / 4, 3))
    even = [1 / u, np.log(u - 1.5 + 10 / beta), np.sqrt(electrons + holes)]
    odd = [shift / (u / 2 - 0.7), np.arcsinh(beta * shift / 3), electrons - holes]
    return even, odd


def compute_classifier_features(model: ScaledModel, shift: float) -> Real:
    """Return the forest's input, which is invariant under the particle-hole transformation."""
    u = model.u
    distance = abs(shift)
    even, odd = np.split(model.shape, 2)
    odd = np.sign(shift) * odd
    # Trees split along axes. These axes follow the edge of the Mott gap.
    gap_coordinates = [
        u - 2 * distance,
        u - 2.4 * distance,
        u - 3 * distance,
        u - 2.4 * distance + 6 * odd[2],
    ]
    return np.r_[u, distance, np.log(model.beta), gap_coordinates, even[1], odd[1:]]
