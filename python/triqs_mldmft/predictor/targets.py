"""A converged solution as the targets of a regression, and back. Energies are in units of D."""

import numpy as np

from ..lattice_problem import DMFTResult
from ..numerics.matsubara import NODES, make_legendre_transform
from ..observables import fit_weiss_poles
from ..util.arrays import Complex, Integer, Real
from .descriptors import ScaledModel

TARGETS = ("logarithm", "legendre")
LEGENDRE_COUNT = 64
#: The columns on which a kernel is tuned. For Legendre targets they are the paper's, G_0 to G_4.
TUNED_COLUMNS = {"logarithm": [0, 1, 3, 10, 11, 13, 20], "legendre": [0, 1, 2, 3, 4]}
#: The particle-hole parity of the logarithm's real parts, its imaginary parts, and the filling.
TARGET_SIGNS = np.repeat([1.0, -1.0], [len(NODES), len(NODES) + 1])


def _compute_denominators(
    phase: str, beta: float, u: float, shift: float
) -> tuple[Complex, Complex]:
    """Return iy + i/2 and iy + i/2 + mu - Sigma_0(iy) at `NODES`; see `encode_targets`."""
    iy = 1j * NODES * np.pi / beta
    free = iy + 0.5j
    if phase == "insulator":
        return free, free + (shift - u * u / 4 / (iy + shift))
    return free, free


def encode_targets(targets: str, result: DMFTResult) -> Real:
    r"""Return the regression targets of `result`.

    For `targets` = "legendre" these are the coefficients of G, Sigma and Delta, as in the paper.
    For "logarithm" they are the real and imaginary parts, at `NODES`, of

    .. math:: \log \frac{iy + i/2 + \mu - \Sigma(iy)}{iy + i/2 + \mu - \Sigma_0(iy)}

    Its error is about the relative error of G, in a weakly correlated metal as at a Mott pole. For
    an insulator :math:`\Sigma_0` is the half-filled atom's, and for a metal it is mu.
    """
    problem = result.problem
    unit = problem.lattice.D
    if targets == "legendre":
        weiss = fit_weiss_poles(result.solution)["up"]
        functions = ((weiss + result.sigma).resolvent(), result.sigma, weiss)
        coefficients = [f.legendre(problem.beta, LEGENDRE_COUNT).ravel() for f in functions]
        return (np.array(coefficients) * [[unit], [1 / unit], [1 / unit]]).ravel()
    sigma = result.sigma(1j * NODES * np.pi / problem.beta)[:, 0, 0]
    level = result.mu - problem.lattice.mean - sigma
    shift = (result.mu - problem.centre) / unit
    free, reference = _compute_denominators(
        result.phase, problem.beta * unit, problem.u / unit, shift
    )
    logarithm = np.log((free + level / unit) / reference)
    return np.r_[logarithm.real, logarithm.imag]


def evaluate_legendre_targets(values: Real, indices: Integer) -> Complex:
    """Return G, the dynamic part of Sigma, and Delta at (n,) Matsubara `indices`, as (3, n)."""
    return values.reshape(3, -1) @ make_legendre_transform(indices, LEGENDRE_COUNT).T


def decode_targets(
    targets: str, values: Real, phase: str, model: ScaledModel, shift: float, level: float
) -> Complex:
    """Return the dynamic part of Sigma at `NODES`.

    Parameters
    ----------
    targets : one of `TARGETS`
    values : (n_targets,) array
        As `encode_targets` returns them.
    phase : "metal" or "insulator"
    model : ScaledModel
    shift, level : float
        mu - U/2, and mu minus the Hartree term.
    """
    if targets == "legendre":
        return evaluate_legendre_targets(values, NODES.astype(int) // 2)[1]
    real, imaginary = values.reshape(2, -1)
    free, reference = _compute_denominators(phase, model.beta, model.u, shift)
    return level + free - reference * np.exp(real + 1j * imaginary)
