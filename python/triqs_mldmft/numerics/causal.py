"""From Matsubara values to a causal pole sum."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from ..poles import Poles
from ..util.arrays import Complex, Matrix, Real
from ..util.linalg import compute_inner_product
from .matsubara import get_quadrature

#: Spacings of the trial poles in asinh(energy / pi T): everywhere, then around those in use.
_GRID_STEPS = (0.12, 0.04, 0.01, 0.0025)
#: Refinement stops at this relative residual.
_RESIDUAL_THRESHOLD = 1e-7


def fit_causal_poles(values_iw: Complex, beta: float, *, hints: ArrayLike = ()) -> Poles:
    """Return the causal function that is closest to Matsubara values, which may be noisy.

    This is non-negative least squares for a constant and poles on a grid, with weight 1/w_n.

    Parameters
    ----------
    values_iw : (n_iw,) array
    beta : float
    hints : (n,) array
        Energies to add to the grid. An input with just these poles is reproduced exactly.
    """
    rule = get_quadrature(len(values_iw))
    unit = np.pi / beta
    values = rule.reduce(values_iw)
    mean = rule.weights / rule.weights.sum()
    root_weights = np.sqrt(rule.weights)
    # The constant is unconstrained: project it out, and recover it afterwards.
    target = (values - mean @ values.real) * root_weights
    scale = np.linalg.norm(target)
    if scale < 1e-13 * rule.nodes[-1] * unit:  # iw - 1/G0 is rounding error
        return Poles.scalar(mean @ values.real, [], [])
    half_count = int(np.arcsinh(2 * rule.nodes[-1]) / _GRID_STEPS[0])
    hint_positions = np.arcsinh(np.asarray(hints, float) / unit)
    positions = np.zeros(1)
    offsets = np.arange(-half_count, half_count + 1)
    for step in _GRID_STEPS:
        grid = np.append(positions[:, None] + step * offsets, hint_positions)
        kernel = 1 / (1j * rule.nodes[:, None] - np.sinh(grid))
        matrix = (kernel - mean @ kernel.real) * root_weights[:, None]
        weights, residual = solve_non_negative_least_squares(
            np.vstack([matrix.real, matrix.imag]), np.r_[target.real, target.imag] / scale
        )
        weights *= scale
        positions = grid[weights > 0]
        offsets = np.arange(-2, 3)
        if residual < _RESIDUAL_THRESHOLD or not len(positions):
            break
    constant = mean @ (values - kernel @ weights).real
    return Poles.scalar(constant, np.sinh(positions) * unit, weights[weights > 0] * unit)


def solve_non_negative_least_squares(matrix: Real, target: Real) -> tuple[Real, float]:
    """Return the x >= 0 that minimises the norm of `matrix` x - `target`, and that norm.

    The columns are normalised first, since those of a pole grid differ by many orders.
    """
    norms = np.sqrt(compute_inner_product(matrix.T, matrix.T))
    solution, residual = nnls(matrix / norms, target, maxiter=10**5)
    return solution / norms, residual


def project_on_poles(
    y: Real, target_values: Complex, weight: float, sensitivities: Real, energies: Real
) -> tuple[Real, Real, float]:
    """Return the poles of total `weight` that are closest to `target_values`.

    This is a projection on a convex set. So it is continuous, and it moves a prediction towards
    any causal function with that weight.

    Parameters
    ----------
    y : (n_y,) array
    target_values : (n_y,) array
        Values at i `y`.
    weight : float
    sensitivities : (n_y,) array
        The factor of each residual.
    energies : (n_trial,) array
        The trial poles.

    Returns
    -------
    energies, weights : (n_poles,) arrays
    residual : float
        The largest, times its sensitivity.
    """
    target = target_values * sensitivities
    if weight <= 0:
        return np.empty(0), np.empty(0), float(np.abs(target).max())
    # Column p is the residual if pole p had all the weight. The last row asks for fractions with a
    # positive sum. Whatever that is, they are proportional to those of the best mixture.
    lorentzians = weight * sensitivities[:, None] / (y[:, None] ** 2 + energies**2)
    matrix = np.full((2 * len(y) + 1, len(energies)), np.linalg.norm(target) + 1e-3)
    matrix[: len(y)] = lorentzians * energies + target.real[:, None]
    matrix[len(y) : -1] = lorentzians * y[:, None] + target.imag[:, None]
    right_side = np.zeros(len(matrix))
    right_side[-1] = 1
    fractions = solve_non_negative_least_squares(matrix, right_side)[0]
    fractions /= fractions.sum()
    is_used = fractions > 0
    residual = float(np.abs(matrix[:-1] @ fractions).max())
    return energies[is_used], weight * fractions[is_used], residual


def interpolate_poles(
    z: Complex, values: Complex, *, is_complex: bool = False
) -> tuple[Real, Matrix]:
    r"""Return poles through exact values of a causal function that decays at infinity.

    This is Nevanlinna-Pick interpolation. The function is :math:`v (z - H)^{-1} v^\dagger` for some
    unknown :math:`H`. Its values give the overlaps of the vectors :math:`(z_k - H)^{-1} v^\dagger`
    and the matrix of :math:`H` between them, and the projection on their span takes the same values
    at every :math:`z_k`.

    Parameters
    ----------
    z : (n_z,) array
        Distinct points in the upper half plane.
    values : (n_z, n, n) array
    is_complex : bool
        If false, the function is symmetric and the amplitudes are real.

    Returns
    -------
    energies : (n_poles,) array
    amplitudes : (n, n_poles) array
    """
    size = values.shape[1]
    points = np.repeat(z, size)
    row = np.hstack(list(values))
    right = np.tile(row, (len(z), 1))
    left = right.conj().T
    gaps = points - points.conj()[:, None]
    overlap = (left - right) / gaps
    hamiltonian = (points.conj()[:, None] * left - points * right) / gaps
    magnitudes = np.maximum(np.abs(row).max(axis=0) / points.imag, 1e-150)
    scale = 1 / np.sqrt(np.maximum(overlap.diagonal().real, 1e-6 * magnitudes))
    norms, basis = np.linalg.eigh(scale[:, None] * overlap * scale)
    # A negative norm measures the error of the input.
    kept = norms > max(1e-13 * norms[-1], -10 * norms[0], 0)
    basis = scale[:, None] * basis[:, kept] / np.sqrt(norms[kept])
    energies, vectors = np.linalg.eigh(basis.conj().T @ hamiltonian @ basis)
    amplitudes = row @ basis @ vectors
    if size == 1:
        return energies, np.abs(amplitudes)
    if is_complex:
        return energies, amplitudes
    # The real part of each residue has two terms. This phase puts most weight in the first.
    amplitudes = amplitudes * np.exp(-0.5j * np.angle((amplitudes**2).sum(axis=0)))
    is_needed = (amplitudes.imag**2).sum(axis=0) > 1e-14 * (amplitudes.real**2).sum(axis=0)
    return (
        np.concatenate([energies, energies[is_needed]]),
        np.hstack([amplitudes.real, amplitudes.imag[:, is_needed]]),
    )
