r"""The density of a lattice with a local self-energy, independent of any Matsubara mesh.

.. math:: n = 1 + 4 T \sum_{n \ge 0} \mathrm{Re}\, G(i\omega_n)

counts both spins. The lowest frequencies are summed term by term, and the others by the
Euler-Maclaurin formula, with Gauss rules in log(w) for the integral.
"""

import numpy as np
from numpy.polynomial.legendre import leggauss

from ..util.arrays import Complex, Real
from .base import Lattice

# With these sizes the absolute error is below 1e-8 for energies up to 1e8 T, as checked against the
# Fermi function in tests/lattice/test_filling.py.
_SUMMED_TERM_COUNT = 24
_PANEL_COUNT = 4
_PANEL_WIDTH = 4.0
_PANEL_NODE_COUNT = 14
_TAIL_NODE_COUNT = 4
#: Beyond this distance from the band, in units of D, G is evaluated from its first three moments. A
#: user's formula for G may lose all its digits there.
_ASYMPTOTIC_DISTANCE = 1e3

#: The number of leading `DENSITY_NODES` that are the Matsubara frequencies w_0, w_1, ...
MATSUBARA_NODE_COUNT = _SUMMED_TERM_COUNT + 2


def _make_summation_rule() -> tuple[Real, Real]:
    """Return nodes x and weights that sum f(x) over x = 1, 3, 5, ..., if f decays as 1/x^2."""
    term_weights = np.r_[np.ones(_SUMMED_TERM_COUNT), 0, 0]
    # Central differences at the lower limit of the integral, of first and of third order.
    term_weights[-4:] += np.array([0, -1, 1, 0]) / 24 - np.array([-1, 3, -3, 1]) * 17 / 5760

    lower_limit = 2 * _SUMMED_TERM_COUNT
    points, weights = leggauss(_PANEL_NODE_COUNT)
    logarithms = _PANEL_WIDTH * (np.arange(_PANEL_COUNT)[:, None] + (points + 1) / 2)
    panel_nodes = lower_limit * np.exp(logarithms)
    panel_weights = panel_nodes * weights * _PANEL_WIDTH / 4

    upper_limit = lower_limit * np.exp(_PANEL_WIDTH * _PANEL_COUNT)
    points, weights = leggauss(_TAIL_NODE_COUNT)
    tail_nodes = upper_limit * 2 / (points + 1)
    tail_weights = tail_nodes**2 / upper_limit * weights / 4

    return (
        np.r_[np.arange(1, 2 * MATSUBARA_NODE_COUNT, 2), panel_nodes.ravel(), tail_nodes],
        np.r_[term_weights, panel_weights.ravel(), tail_weights],
    )


#: The frequencies at which `sum_density` needs G, in units of pi T, and their weights.
DENSITY_NODES, _DENSITY_WEIGHTS = _make_summation_rule()


def evaluate_local_green(lattice: Lattice, zeta: Complex) -> Complex:
    """Return the lattice's G at points `zeta`, which may be arbitrarily far from the band."""
    distance = zeta - lattice.mean
    is_far = np.abs(distance) > _ASYMPTOTIC_DISTANCE * lattice.D
    values = np.empty(zeta.shape, complex)
    values[is_far] = 1 / (distance[is_far] - lattice.D**2 / 4 / distance[is_far])
    values[~is_far] = lattice(zeta[~is_far])
    return values


def sum_frequencies(values: Complex, beta: float) -> float:
    """Return T times the sum of f over all frequencies, from f at i pi `DENSITY_NODES` / `beta`.

    f(-iw) is the conjugate of f(iw), and its real part must decay as 1 / w^2.
    """
    return float(2 / beta * (_DENSITY_WEIGHTS @ values.real))


def sum_density(green: Complex, beta: float) -> float:
    """Return the density of both spins, from one band's G at the points of `sum_frequencies`."""
    return 1 + 2 * sum_frequencies(green, beta)


def sum_occupations(green: Complex, beta: float) -> Complex:
    """Return the (n, n) <c^dagger_a c_b>, from (n_nodes, n, n) G as in `sum_frequencies`."""
    hermitian_parts = green.transpose(0, 2, 1) + green.conj()
    return np.eye(green.shape[1]) / 2 + np.tensordot(_DENSITY_WEIGHTS, hermitian_parts, 1) / beta
