"""The causal self-energy closest to a Monte Carlo measurement."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..numerics.causal import solve_non_negative_least_squares
from ..poles import Poles, compute_matrix_power
from ..problem import ImpurityProblem, ImpuritySolution, Measurement, compute_g0_iw, invert_matrices
from ..util.arrays import Complex, Matrix, Real

#: The fit uses at most this many frequencies. Higher ones have negligible weight.
_MAX_FREQUENCY_COUNT = 512
#: The spacing of the trial poles in asinh(energy / pi T).
_GRID_STEP = 0.15
#: Poles lie within this multiple of the interaction plus the width of the Weiss field.
_ENERGY_RANGE_FACTOR = 4
#: Passes of column generation for a matrix. A scalar needs one.
_MATRIX_PASS_COUNT = 8
#: Gauss-Newton steps on the residual of G, after the first fit of Sigma itself.
_NEWTON_STEP_COUNT = 2
#: Singular values of the design matrix below this fraction of the largest are far below any noise.
_SINGULAR_VALUE_CUTOFF = 1e-7
#: The row that imposes the 1/z weight has this multiple of the weight of the data, in units of U.
_CONSTRAINT_FACTOR = 100


def make_measured_solution(
    problem: ImpurityProblem,
    measured: Measurement,
    occupations: dict[str, Matrix],
    error_estimate: float,
) -> ImpuritySolution:
    """Return CTHYB's solution of `problem`, whose `sigma` is fitted to `measured` on first use."""
    sigma = _LazySigma(problem, measured)
    return ImpuritySolution(problem, sigma, occupations, "cthyb", error_estimate, measured=measured)


class _LazySigma(Mapping[str, Poles]):
    """The fitted self-energy by block. Each block is fitted when it is first read."""

    def __init__(self, problem: ImpurityProblem, measured: Measurement) -> None:
        self._problem = problem
        self._measured = measured
        self._fits: dict[str, Poles] = {}

    def __getitem__(self, block: str) -> Poles:
        if block not in self._fits:
            self._fits[block] = fit_block_sigma(self._problem, block, self._measured.g_iw[block])
        return self._fits[block]

    def __iter__(self) -> Iterator[str]:
        return iter(self._measured.sigma_iw)

    def __len__(self) -> int:
        return len(self._measured.sigma_iw)


def fit_block_sigma(
    problem: ImpurityProblem,
    block: str,
    g_iw: Complex,
    constant: Matrix | None = None,
    weight: Matrix | None = None,
) -> Poles:
    """Return the causal Sigma of `block` whose G is closest to a measured one, with white noise.

    Parameters
    ----------
    problem : ImpurityProblem
    block : str
    g_iw : (n_iw, n, n) complex array
        The measured values. Flavours between which it is exactly zero are fitted separately.
    constant, weight : (n, n) arrays, optional
        The coefficients of 1 and 1/z in Sigma, where they are known.
    """
    iw = problem.iw[:_MAX_FREQUENCY_COUNT]
    weiss_iw = problem.weiss_iw[block][: len(iw)]
    g_iw = g_iw[: len(iw)]
    interaction = np.abs(problem.interaction).max()
    width = np.sqrt(np.abs(iw[:, None, None] * weiss_iw.imag).max())
    energy_scale = interaction + max(np.abs(weiss_iw.real).max(), 2 * width)
    group_count, groups = connected_components(g_iw.any(axis=0), directed=False)
    fits = []
    for group in range(group_count):
        own = (..., *np.ix_(groups == group, groups == group))
        moments = [None if moment is None else moment[own] for moment in (constant, weight)]
        fits.append(_fit_to_green(iw, weiss_iw[own], g_iw[own], energy_scale, *moments))
    sigma = Poles.direct_sum(fits).transform(np.eye(len(groups))[:, groups.argsort(kind="stable")])
    if np.isrealobj(sigma.amplitudes) or not problem.is_real():
        return sigma
    # The real part of a positive semidefinite residue is positive semidefinite.
    amplitudes = np.hstack([sigma.amplitudes.real, sigma.amplitudes.imag])
    return Poles(sigma.constant.real, np.tile(sigma.energies, 2), amplitudes)


def _fit_to_green(
    iw: Complex,
    weiss_iw: Complex,
    g_iw: Complex,
    energy_scale: float,
    constant: Matrix | None,
    weight: Matrix | None,
) -> Poles:
    """Minimise the residual of G by Gauss-Newton steps, each a weighted fit of Sigma."""
    size = g_iw.shape[1]
    # The first step is linearised at the data, with Sigma = 0 wherever they are singular.
    g_fit = np.where(np.linalg.det(g_iw)[:, None, None] != 0, g_iw, compute_g0_iw(iw, weiss_iw))
    for _ in range(1 + _NEWTON_STEP_COUNT):
        inverse = invert_matrices(g_fit)
        sigma_iw = iw[:, None, None] * np.eye(size) - weiss_iw - inverse
        sigma_iw += inverse @ (g_iw - g_fit) @ inverse
        # The bound abs(G) <= 1 / w limits the weight where noise dominates G.
        magnitudes = np.minimum(np.sqrt(size) / np.linalg.norm(inverse, axis=(1, 2)), 1 / iw.imag)
        sigma = _fit_causal_sigma(iw, sigma_iw, magnitudes**2, energy_scale, constant, weight)
        g_fit = compute_g0_iw(iw, weiss_iw + sigma(iw))
    return sigma


def _fit_causal_sigma(
    iw: Complex,
    sigma_iw: Complex,
    row_weights: Real,
    energy_scale: float,
    constant: Matrix | None,
    weight: Matrix | None,
) -> Poles:
    """Fit a hermitian constant plus poles with positive semidefinite residues to `sigma_iw`."""
    size = sigma_iw.shape[1]
    row_weights = row_weights / np.linalg.norm(row_weights)
    unit = iw[0].imag
    half_count = int(np.arcsinh(_ENERGY_RANGE_FACTOR * energy_scale / unit) / _GRID_STEP) + 1
    grid = unit * np.sinh(_GRID_STEP * np.arange(-half_count, half_count + 1))
    kernel = 1 / (iw[:, None] - grid)
    # The hermitian and antihermitian parts of the values are linear in the residues, with the real
    # and imaginary parts of the kernel as coefficients. An unknown constant is projected out.
    adjoint = sigma_iw.conj().transpose(0, 2, 1)
    hermitian = (sigma_iw + adjoint) / 2
    offset = np.tensordot(row_weights**2, hermitian, 1) if constant is None else constant
    mean_kernel = row_weights**2 @ kernel.real * (constant is None)
    factors = np.tile(row_weights, 2)[:, None]
    design = np.vstack([kernel.real - mean_kernel, kernel.imag]) * factors
    target = np.concatenate([hermitian - offset, (sigma_iw - adjoint) / 2j]).reshape(
        len(design), -1
    )
    basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, singular_values > _SINGULAR_VALUE_CUTOFF * singular_values[0]]
    design = basis.T @ design
    target = basis.T @ (target * factors)
    if weight is not None:
        weight = compute_matrix_power(weight, 1)  # noise can make an eigenvalue negative
        factor = _CONSTRAINT_FACTOR / (energy_scale + unit)
        design = np.vstack([design, np.full(len(grid), factor)])
        target = np.vstack([target, factor * weight.ravel()])

    indices, amplitudes = _fit_residues(design, target, size)
    offset = offset - (amplitudes * mean_kernel[indices]) @ amplitudes.conj().T
    sigma = Poles(offset, grid[indices], amplitudes)
    if size == 1:
        sigma = Poles(offset.real, sigma.energies, np.abs(amplitudes))
    return sigma if weight is None else sigma.with_moments(sigma.constant, weight)


def _fit_residues(design: Real, target: Complex, size: int) -> tuple[Matrix, Complex]:
    """Minimise abs(`design` @ residues - `target`) over positive semidefinite residues.

    Each pass solves a non-negative least-squares problem for rank-one residues, and then adds at
    each energy the residue along which the cost falls fastest (column generation).

    Returns the (n_poles,) column indices of `design` and the (`size`, n_poles) amplitudes.
    """
    norms = np.linalg.norm(design, axis=0)
    scale = np.linalg.norm(target) or 1.0
    design = design / norms
    target = target / scale
    indices = np.repeat(np.arange(len(norms)), size)
    vectors = np.tile(np.eye(size, dtype=complex), (len(norms), 1))
    for _ in range(_MATRIX_PASS_COUNT if size > 1 else 1):
        residues = (vectors[:, :, None] * vectors[:, None].conj()).reshape(len(vectors), -1)
        # Re + Im maps hermitian matrices isometrically to real ones.
        columns = design[:, None, indices] * (residues.real + residues.imag).T
        coefficients = solve_non_negative_least_squares(
            columns.reshape(-1, len(indices)), (target.real + target.imag).ravel()
        )[0]
        active = coefficients > 0
        result = (indices[active], vectors[active].T * np.sqrt(coefficients[active]))
        residual = target - (design[:, indices] * coefficients) @ residues
        directions = np.linalg.eigh((design.T @ residual).reshape(-1, size, size))[1][:, :, -1]
        indices = np.concatenate([indices[active], np.arange(len(norms))])
        vectors = np.vstack([vectors[active], directions])
    return result[0], result[1] * np.sqrt(scale / norms[result[0]])
