"""The kinetic and interaction energies of a lattice solution, and its double occupancies."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..lattice.base_problem import BaseResult
from ..lattice.filling import DENSITY_NODES, sum_frequencies, sum_occupations
from ..util.arrays import Integer, Real

#: Beyond this multiple of the problem's energy scale, Tr Delta G is replaced by its leading term,
#: because it is the difference of much larger numbers.
_ASYMPTOTIC_FREQUENCY = 1e3


class Energies(NamedTuple):
    """Expectation values per cell, summed over spin.

    Attributes
    ----------
    kinetic : float
        Of the lattice's H(k), with its on-site part and without mu.
    one_body : float
        Of the problem's `one_body`.
    interaction : float
        Of the two-body terms.
    """

    kinetic: float
    one_body: float
    interaction: float


def compute_energies(result: BaseResult) -> Energies:
    r"""Return the energies of `result`, from sums over all frequencies.

    .. math:: E_{kin} = \mathrm{Tr}\, \bar H n + T \sum_n \mathrm{Tr}\, \Delta G, \qquad
        E_{int} = \frac12 T \sum_n \mathrm{Tr}\, \Sigma G \, e^{i \omega_n 0^+}

    The second is the formula of Galitskii and Migdal.
    """
    problem = result.problem
    beta = problem.beta
    sigma = result.sigma
    size = problem.orbital_count
    identity = np.eye(size)
    z = 1j * np.pi / beta * DENSITY_NODES
    green = problem.evaluate_green(z, result.mu, sigma).reshape(-1, size, size)
    occupations = sum_occupations(green, beta)

    sigma_z = sigma(z)
    shift = result.mu * identity - problem.band_level - problem.one_body
    delta_green = (
        np.einsum("zab,zba->z", z[:, None, None] * identity + shift - sigma_z, green) - size
    )
    scale = problem.lattice.D + abs(problem.u) + np.abs(shift).max() + 1 / beta
    is_far = z.imag > _ASYMPTOTIC_FREQUENCY * scale
    delta_green[is_far] = size * problem.lattice.D**2 / 4 / z[is_far] ** 2
    # A constant of zero avoids the rounding error of subtracting it.
    dynamic = replace(sigma, constant=0 * sigma.constant)(z)
    correlation = sum_frequencies(np.einsum("zab,zba->z", dynamic, green), beta)

    degeneracy = problem.flavour_count // size
    return Energies(
        degeneracy
        * float(np.sum(problem.band_level * occupations).real + sum_frequencies(delta_green, beta)),
        degeneracy * float(np.sum(problem.one_body * occupations).real),
        degeneracy * float(np.sum(sigma.constant * occupations).real + correlation) / 2,
    )


def compute_double_occupancies(result: BaseResult, pairs: Integer) -> Real | None:
    """Return <n_a n_b> for the (n, 2) `pairs` of flavours, or None without a density matrix.

    <n_a n_b> - <n_a> <n_b> is the impurity solver's, and the occupations are the lattice's. One
    orbital needs no density matrix: its value follows from the interaction energy.
    """
    solution = result.solution
    occupations = block_diag(*solution.occupations.values())
    first, second = occupations.diagonal().real[pairs.T]
    density_matrix = solution.raw_density_matrix
    if not solution.problem.interaction.any():
        double = first * second - np.abs(occupations[tuple(pairs.T)]) ** 2
    elif density_matrix is not None:
        probabilities = density_matrix.diagonal().real
        first_bits, second_bits = np.arange(len(probabilities)) >> pairs.T[..., None] & 1
        double = (first_bits * second_bits) @ probabilities
        double += first * second - (first_bits @ probabilities) * (second_bits @ probabilities)
    elif len(occupations) > 2:
        return None
    else:
        double = np.array([compute_energies(result).interaction / result.problem.u])
    return np.clip(double, np.maximum(first + second - 1, 0), np.minimum(first, second))
