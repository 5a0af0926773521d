"""From a model's outputs to a causal solution. Importing this module loads numba."""

import numpy as np

from ...bath.scalar import BathFit, BathFitProblem
from ...errors import UnsupportedError
from ...numerics.causal import interpolate_poles, project_on_poles
from ...numerics.matsubara import NODES
from ...poles import Poles
from ...problem import ImpurityProblem, ImpuritySolution
from ...util.arrays import Real
from .features import (
    ALL_NODES,
    CORRELATION_COLUMN,
    IMAG_SIGMA_COLUMNS,
    NODE_COUNT,
    OCCUPATION_COLUMN,
    REAL_SIGMA_COLUMNS,
    BaseSolution,
    compute_base_solution,
    compute_hybridisation_strength,
    make_bath_fit_problems,
)
from .model import ImpurityModel

#: Over this relative distance past the domain's boundary the error estimate rises to 1, so that
#: "auto" changes method continuously.
_DOMAIN_MARGIN = 0.1
#: Below these values of the misfit features or of the fit's cost, three sites represent the bath
#: to rounding error, and the domain is irrelevant.
_NEGLIGIBLE_MISFIT = 1e-10
_NEGLIGIBLE_FIT_COST = 1e-12
#: Candidate energies for the poles of Sigma, in units of pi T.
_CANDIDATE_ENERGIES = np.sinh(np.linspace(-8, 8, 49))


def predict_solution(model: ImpurityModel, problem: ImpurityProblem) -> ImpuritySolution:
    """Return the solution of a one-orbital `problem`, with its error estimate."""
    fit_problems = make_bath_fit_problems(problem)
    unit = fit_problems[0].unit
    u = problem.u / unit
    base = compute_base_solution(u, fit_problems, len(problem.iw))
    domain_excess = 0.0
    if u and np.abs(base.rows.misfit).max() > _NEGLIGIBLE_MISFIT:
        domain_excess = _compute_domain_excess(model.domain, u, fit_problems, base.fits)
    outputs, estimates = model.regressor(base.rows)
    changes = outputs * base.output_units

    occupations = np.clip(base.occupations + changes[::-1, OCCUPATION_COLUMN], 0, 1).tolist()
    sigmas = []
    projection_error = 0.0
    for row, other_occupation in enumerate(occupations[::-1]):
        energies, weights, residual = _project_sigma(base, row, u, changes[row], other_occupation)
        hartree = problem.u * other_occupation
        sigmas.append(Poles.scalar(hartree, energies * unit, weights * unit**2))
        projection_error = max(projection_error, residual)

    up = occupations[0]
    down = occupations[-1]
    double = up * down + base.correlation + changes[:, CORRELATION_COLUMN].sum() / len(changes)
    double = min(max(double, up + down - 1, 0), up, down)
    baths = [spin.make_poles(fit) for spin, fit in zip(fit_problems, base.fits, strict=True)]
    spin_sigmas = (sigmas[0], sigmas[-1])
    blocks = problem.flavours.items()
    return ImpuritySolution(
        problem,
        {block: Poles.direct_sum([spin_sigmas[a] for a in spins]) for block, spins in blocks},
        {block: np.diag([(up, down)[a] for a in spins]) for block, spins in blocks},
        "learned",
        float(np.hypot(estimates.max(), projection_error) + domain_excess**2),
        np.diag([1 - up - down + double, up - double, down - double, double]),
        (baths[0], baths[-1]),
    )


def _project_sigma(
    base: BaseSolution, row: int, u: float, changes: Real, other_occupation: float
) -> tuple[Real, Real, float]:
    """Project the corrected Sigma of one spin on causal poles with the exact total weight.

    Returns the poles' energies and weights, and the largest weighted residual.
    """
    hartree_change = u * (other_occupation - base.occupations[-1 - row])
    correction = changes[REAL_SIGMA_COLUMNS] + 1j * changes[IMAG_SIGMA_COLUMNS] - hartree_change
    if u:
        error_weights = base.rows.error_weights[row, REAL_SIGMA_COLUMNS]
        sensitivities = error_weights / base.output_units[row, REAL_SIGMA_COLUMNS]
    else:
        sensitivities = np.zeros(NODE_COUNT)
    # With the base solution's poles among the candidates, a zero correction changes nothing.
    base_energies = interpolate_poles(1j * ALL_NODES, base.sigma[row, :, None, None])[0]
    return project_on_poles(
        NODES,
        base.sigma[row, :NODE_COUNT] + correction,
        u * u * other_occupation * (1 - other_occupation),
        sensitivities,
        np.concatenate([_CANDIDATE_ENERGIES, base_energies]),
    )


def _compute_domain_excess(
    domain: dict[str, float], u: float, fit_problems: list[BathFitProblem], fits: list[BathFit]
) -> float:
    """Return the distance past the domain in units of `_DOMAIN_MARGIN`; raise if it exceeds 1."""
    if max(fit.cost for fit in fits) < _NEGLIGIBLE_FIT_COST:
        return 0.0
    strength = compute_hybridisation_strength(fit_problems)
    beta_v = np.pi * strength
    u_over_v = u / strength
    excess = (max(beta_v / domain["beta_V"], u_over_v / domain["U_over_V"]) - 1) / _DOMAIN_MARGIN
    if u < 0 or excess > 1:
        raise UnsupportedError(
            f"beta V = {beta_v:.3g} and U/V = {u_over_v:.3g} are outside the learned model's "
            f"domain, beta V <= {domain['beta_V']:.3g} and 0 <= U/V <= {domain['U_over_V']:.3g}."
        )
    return max(excess, 0.0)
