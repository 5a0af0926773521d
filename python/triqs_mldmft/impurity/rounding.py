"""Which off-diagonal and imaginary parts of an impurity problem are rounding errors."""

import numpy as np

from ..problem import ImpurityProblem
from ..util.arrays import Real

#: Off-diagonal and imaginary parts below this fraction of the bath's scale are dropped, and so are
#: parts of a rotated or complex interaction below this fraction of its largest element.
ROUNDING_THRESHOLD = 1e-7


def compute_significance_scale(problem: ImpurityProblem) -> Real:
    """Return the (n_iw,) energies against which elements of the Weiss field are measured.

    At low frequency this is 2 V, which is D for a lattice, or pi T if that is larger. It grows as
    w^2 beyond, as the effect of a rounding error in G0 on the Weiss field does.
    """
    w = problem.iw.imag
    weights = (
        np.abs(weiss.imag.diagonal(axis1=1, axis2=2)).T * w for weiss in problem.weiss_iw.values()
    )
    scale = max(2 * max(weight.max() for weight in weights) ** 0.5, w[0])
    return scale + w**2 / scale
