"""What follows from a solution: its bath as poles, the density and the quasiparticle weight."""

import numpy as np

from .numerics.weiss_fit import fit_weiss_field
from .poles import Poles
from .problem import ImpuritySolution
from .util.arrays import Complex
from .util.identity import map_distinct


def fit_weiss_poles(solution: ImpuritySolution) -> dict[str, Poles]:
    """Return the Weiss field of `solution` by block, as a causal function without its noise."""
    problem = solution.problem
    hints = np.unique([energy for bath in solution.bath for energy in bath.energies])
    return map_distinct(lambda weiss: fit_weiss_field(weiss, problem.beta, hints), problem.weiss_iw)


def compute_density(solution: ImpuritySolution) -> float:
    """Return the number of electrons on the impurity, summed over all flavours of `solution`."""
    return float(sum(occupation.trace().real for occupation in solution.occupations.values()))


def compute_quasiparticle_weight(sigma_iw: Complex, beta: float) -> float:
    """Return Z = 1 / (1 - Im Sigma(iw_0) / w_0), with w_0 = pi / beta.

    For a causal Sigma this lies in (0, 1]. In a Mott insulator it is of order T^2, not 0.

    Parameters
    ----------
    sigma_iw : (n_iw,) complex array
        The self-energy at the positive Matsubara frequencies. Only the first value is used.
    beta : float
    """
    return float(1 / (1 - sigma_iw[0].imag * beta / np.pi))
