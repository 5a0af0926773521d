"""The three-site solution that a model corrects, and the model's input features.

Energies are in units of pi T, so that nothing depends on the user's unit. A row describes one spin,
followed by the other spin, so that exchanging the spins exchanges the rows. Equal spins have one
row. The constants of this module are part of `RECIPE`: changing one invalidates trained models.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...accuracy import compute_sigma_scale
from ...bath.scalar import BathFit, BathFitProblem
from ...numerics.matsubara import NODES, get_quadrature
from ...poles import Poles
from ...problem import ImpurityProblem, make_hubbard_tensor
from ...util.arrays import Complex, Real
from ..ed.engine.atom import get_atom
from ..ed.engine.model import make_anderson_model
from ..ed.engine.solve import solve_anderson_model

#: Stored with a model, which is refused if it was trained on other features.
RECIPE = "three-site projection, 1"
BASE_SITE_COUNT = 3

#: The frequencies at which Sigma is corrected, and a very high one that fixes its 1/z coefficient.
ALL_NODES = np.append(NODES, 3e4)
NODE_COUNT = len(NODES)

#: The sign of each feature and output under the particle-hole transformation.
STATE_SIGNS = np.append(
    np.tile(np.repeat([1, 1, 1, -1, -1, -1], [NODE_COUNT] * 5 + [2]), 2), [1, 1]
)
MISFIT_SIGNS = np.tile(np.repeat([-1, 1, 1, -1], NODE_COUNT), 2)
OUTPUT_SIGNS = np.repeat([-1, 1, -1, 1], [NODE_COUNT, NODE_COUNT, 1, 1])

#: The columns of the outputs. The occupation is that of the other spin.
REAL_SIGMA_COLUMNS = slice(0, NODE_COUNT)
IMAG_SIGMA_COLUMNS = slice(NODE_COUNT, 2 * NODE_COUNT)
OCCUPATION_COLUMN = -2
CORRELATION_COLUMN = -1

_HUBBARD_ATOM = get_atom(make_hubbard_tensor(1.0))[0]
_DIAGONALISATION_PRECISION = 1e-10
#: Added inside logarithms of quantities that can vanish: relative widths, and U.
_LOG_WIDTH_OFFSET = 1e-3
_LOG_U_OFFSET = 0.1
#: The order of the norm that approximates a maximum.
_SOFT_MAXIMUM_ORDER = 6


class FeatureRows(NamedTuple):
    """The input of a regressor, for one problem or many.

    Attributes
    ----------
    state : (n_rows, len(STATE_SIGNS)) array
        Features of the three-site solution.
    misfit : (n_rows, len(MISFIT_SIGNS)) array
        The residual of the three-site bath. The correction is nearly linear in it.
    error_weights : (n_rows, len(OUTPUT_SIGNS)) array
        The error of the solution per unit error of each output.
    """

    state: Real
    misfit: Real
    error_weights: Real

    def append_mirror_images(self) -> FeatureRows:
        """Return these rows, followed by their particle-hole transforms."""
        images = self.state * STATE_SIGNS, self.misfit * MISFIT_SIGNS, self.error_weights
        return FeatureRows(*(np.concatenate(pair) for pair in zip(self, images, strict=True)))

    def select_rows(self, index: np.ndarray) -> FeatureRows:
        """Return the rows that an integer array or a mask selects."""
        return FeatureRows(*(array[index] for array in self))

    def compute_errors(self, output_errors: Real) -> Real:
        """Return the (n_rows,) solution errors for (n_rows, len(OUTPUT_SIGNS)) `output_errors`."""
        weighted = output_errors * self.error_weights
        sigma_errors = np.hypot(weighted[:, REAL_SIGMA_COLUMNS], weighted[:, IMAG_SIGMA_COLUMNS])
        return np.maximum(sigma_errors.max(axis=1), np.abs(weighted[:, OCCUPATION_COLUMN]))


class BaseSolution(NamedTuple):
    """The solution of a problem whose bath is projected on three sites.

    Attributes
    ----------
    fits : list of BathFit
        One for each row.
    sigma : (n_rows, len(ALL_NODES)) array
        Sigma - Sigma_inf.
    occupations : (n_rows,) array
    correlation : float
        The double occupancy minus the product of the occupations.
    rows : FeatureRows
    output_units : (n_rows, len(OUTPUT_SIGNS)) array
        The change per unit output: of Re and Im Sigma at `NODES`, of the other spin's occupation,
        and of `correlation`.
    """

    fits: list[BathFit]
    sigma: Complex
    occupations: Real
    correlation: float
    rows: FeatureRows
    output_units: Real


@lru_cache(maxsize=8)
def _get_averaging_matrix(n_iw: int) -> Complex:
    """Return (n_nodes, NODE_COUNT) triangular windows around `NODES`, which average out noise."""
    rule = get_quadrature(n_iw)
    windows = np.array(
        [np.interp(np.log(rule.nodes), np.log(NODES), row) for row in np.eye(NODE_COUNT)]
    )
    windows *= rule.weights / rule.nodes
    return (windows / (windows.sum(axis=1, keepdims=True) + 1e-300)).T.astype(complex)


def make_bath_fit_problems(problem: ImpurityProblem) -> list[BathFitProblem]:
    """Return one fit problem for each distinct Weiss field of a one-orbital problem."""
    up, down = problem.diagonal_weiss()
    return [
        BathFitProblem.from_matsubara(weiss, problem.beta, weiss=True)
        for weiss in ([up] if np.array_equal(up, down) else [up, down])
    ]


def compute_hybridisation_strength(fit_problems: list[BathFitProblem]) -> float:
    """Return V / (pi T), from the maximum on the mesh of -w Im Delta(iw), which tends to V^2."""
    return max(1e-300, *((-spin.y * spin.values.imag).max() for spin in fit_problems)) ** 0.5


def _diagonalise_model(
    u: float, levels: Real, energies: Real, weights: Real
) -> tuple[Real, Complex]:
    """Solve the Anderson model with (2,) `levels` and (2, n_bath) bath poles, at beta = pi.

    Returns the probabilities of the states empty, up, down and doubly occupied, and
    Sigma - Sigma_inf as a (2, len(ALL_NODES)) array.
    """
    hoppings = (np.eye(2)[:, :, None] * np.sqrt(weights)).reshape(2, -1)
    model = make_anderson_model(
        _HUBBARD_ATOM, u, Poles(np.diag(levels), energies.ravel(), hoppings)
    )
    solution = solve_anderson_model(model, np.pi, ALL_NODES, _DIAGONALISATION_PRECISION)
    return solution.density_matrix.diagonal(), solution.sigma.diagonal(axis1=1, axis2=2).T


def compute_base_solution(u: float, fit_problems: list[BathFitProblem], n_iw: int) -> BaseSolution:
    """Project each distinct Weiss field on three sites, diagonalise, and compute the features.

    Parameters
    ----------
    u : float
        In units of pi T.
    fit_problems : list of BathFitProblem
        From `make_bath_fit_problems`.
    n_iw : int
        The number of positive frequencies of the mesh.
    """
    row_count = len(fit_problems)
    fits = [spin.project_on_sites(BASE_SITE_COUNT) for spin in fit_problems]
    spin_fits = (fits[0], fits[-1])
    levels = np.array([fit.constant for fit in spin_fits])
    energies = np.array([fit.energies for fit in spin_fits])
    weights = np.array([fit.weights for fit in spin_fits])
    probabilities, sigma = _diagonalise_model(u, levels, energies, weights)
    sigma = sigma[:row_count]
    n_up = probabilities[1] + probabilities[3]
    n_down = probabilities[2] + probabilities[3]
    occupations = np.array([n_up, n_down][:row_count])
    correlation = probabilities[3] - n_up * n_down

    pole_terms = weights[:row_count, None] / (1j * ALL_NODES[:, None] - energies[:row_count, None])
    weiss = pole_terms.sum(axis=2) + levels[:row_count, None]
    dynamic = sigma[:, :NODE_COUNT]
    width = -weiss.imag[:, :NODE_COUNT]
    green = 1 / (1j * NODES - weiss[:, :NODE_COUNT] - dynamic - u * occupations[::-1, None])
    green_modulus = np.abs(green)
    inverse_scale = 1 / (NODES + width)  # abs(G0) at particle-hole symmetry

    magnitudes = [
        green_modulus * NODES,
        _LOG_WIDTH_OFFSET + width / NODES,
        _LOG_WIDTH_OFFSET - dynamic.imag * inverse_scale,
    ]
    asymmetry = np.arcsinh((weiss.real[:, 2] + u / 2) * inverse_scale[:, 2])
    spin_state = np.hstack(
        [
            np.log(np.hstack(magnitudes)),
            green.real / green_modulus,
            np.diff(weiss.real) * inverse_scale,
            np.array([occupations - 0.5, asymmetry]).T,
        ]
    )
    shared_state = [[np.log(_LOG_U_OFFSET + abs(u)), correlation]] * row_count
    state = np.hstack([spin_state, spin_state[::-1], shared_state])

    residuals = np.array(
        [spin.compute_residual(fit) for spin, fit in zip(fit_problems, fits, strict=True)]
    )
    residuals = residuals @ _get_averaging_matrix(n_iw)
    dressed = residuals * green
    spin_misfit = np.hstack(
        [residuals.real * inverse_scale, residuals.imag * inverse_scale, dressed.real, dressed.imag]
    )
    misfit = np.hstack([spin_misfit, spin_misfit[::-1]])

    error_weights, output_units = _compute_output_scales(u, dynamic, width, green_modulus)
    rows = FeatureRows(state, misfit, error_weights)
    return BaseSolution(fits, sigma, occupations, correlation, rows, output_units)


def _compute_output_scales(
    u: float, dynamic: Complex, width: Real, green_modulus: Real
) -> tuple[Real, Real]:
    """Return `FeatureRows.error_weights` and `BaseSolution.output_units`.

    They follow the definition of a solution's error, with soft maxima so that the prediction is a
    smooth function of the input. The arrays are Sigma - Sigma_inf, -Im Delta and abs(G) at `NODES`.
    """
    row_count = len(dynamic)
    bath_weight = NODES[-1] * width[:, -1].sum() / row_count
    scale = compute_sigma_scale(_compute_soft_maximum(np.abs(dynamic)), bath_weight) + 1e-30
    green_sensitivity = green_modulus * green_modulus / _compute_soft_maximum(green_modulus)
    sensitivity = np.hypot(green_sensitivity, 1 / scale)
    coupling = u / (abs(u) + 1 + width[:, :1])  # the correction of Sigma vanishes at U = 0
    error_weights = np.ones((row_count, len(OUTPUT_SIGNS)))
    error_weights[:, :OCCUPATION_COLUMN] = coupling
    error_weights[:, CORRELATION_COLUMN:] = coupling
    scalar_sensitivity = [[np.hypot(1, u / scale), 1]] * row_count
    return error_weights, error_weights / np.hstack([sensitivity, sensitivity, scalar_sensitivity])


def _compute_soft_maximum(values: Real) -> float:
    """Return a smooth approximation of the maximum over columns of the rows' mean."""
    return float(((values**_SOFT_MAXIMUM_ORDER).sum() / len(values)) ** (1 / _SOFT_MAXIMUM_ORDER))


def compute_target_outputs(base: BaseSolution, u: float, sigma: Complex, averages: Real) -> Real:
    """Return the (n_rows, len(OUTPUT_SIGNS)) outputs that correct `base` to a known solution.

    Parameters
    ----------
    base : BaseSolution
    u : float
    sigma : (2, NODE_COUNT) array
        Sigma of each spin at `NODES`.
    averages : (3,) array
        The occupation of each spin, and the double occupancy.
    """
    row_count = len(base.fits)
    change = sigma[:row_count] - base.sigma[:, :NODE_COUNT] - u * base.occupations[::-1, None]
    occupation = averages[1::-1][:row_count] - base.occupations[::-1]
    correlation = np.full(row_count, averages[2] - averages[0] * averages[1] - base.correlation)
    return np.column_stack([change.real, change.imag, occupation, correlation]) / base.output_units
