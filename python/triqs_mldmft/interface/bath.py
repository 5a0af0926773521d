"""`fit_bath`: a discrete bath for a hybridisation function."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ..bath.matrix import make_fit_problem
from ..convert import gf
from ..errors import InputError
from ..numerics.matsubara import compute_frequencies, get_quadrature
from ..poles import Poles
from ..util.arrays import Complex, Matrix, Real
from ..util.threads import limit_blas_threads

MAX_SITES = 32
MAX_FLAVOURS = 14
_MAX_POWER = 4


@dataclass(frozen=True, eq=False)
class Bath:
    r"""A discrete bath, :math:`\Delta_{ab}(z) = \sum_l V_{al} V_{bl}^* / (z - \epsilon_l)`.

    Attributes
    ----------
    energies : (n_bath,) array
        :math:`\epsilon_l`, ascending.
    hoppings : (n_bath,) or (n, n_bath) array
        :math:`V_l \ge 0` for a scalar or 1 x 1 function. For an n x n one :math:`V_{al}`, which is
        real if the function is a symmetric matrix.
    residual : float
        The distance :math:`d` that the fit minimised; see `fit_bath`.
    """

    energies: Real
    hoppings: Matrix
    residual: float


def fit_bath(
    Delta_iw: gf.Gf, n_bath: int = 5, *, power: float = 1.0, guess: Bath | None = None
) -> Bath:
    r"""Fit `n_bath` sites to a hybridisation function (Arsenault et al., supplement Eq. 5).

    .. math:: d = \frac1N \sum_{n=0}^{N-1} \omega_n^{-power}
        \sum_{ab} |\Delta_{ab}(i\omega_n) - \Delta^{ED}_{ab}(i\omega_n)|^2

    The fit is deterministic, and a particle-hole symmetric scalar input gives a symmetric bath.

    Parameters
    ----------
    Delta_iw : Gf
        Scalar or matrix-valued, on a fermionic Matsubara mesh, without the impurity's level.
    n_bath : int
        The number of sites in all. Each couples to every index of a matrix.
    power : float
        The weight is 1/w_n to this power. With 0 it is that of TRIQS's ``discretize_bath``.
    guess : Bath, optional
        A warm start. The fit stays in its local minimum unless another has half the residual.
    """
    values = _read_hybridisation(Delta_iw)
    size = values.shape[1]
    if not (isinstance(n_bath, Integral) and 1 <= n_bath <= MAX_SITES):
        raise InputError(f"n_bath must be an integer from 1 to {MAX_SITES}, got {n_bath!r}.")
    if not 0 <= power <= _MAX_POWER:
        raise InputError(f"power must be between 0 and {_MAX_POWER}, got {power}.")
    start = None
    if guess is not None:
        start = Poles(
            np.zeros((size, size)), np.asarray(guess.energies), np.atleast_2d(guess.hoppings)
        )
        if start.amplitudes.shape != (size, n_bath):
            raise InputError(
                f"guess has {len(start.energies)} sites and {len(start.amplitudes)} indices, but "
                f"n_bath = {n_bath} and Delta_iw has {size} indices. Make them equal."
            )
    beta = Delta_iw.mesh.beta
    w = compute_frequencies(beta, len(values))
    trace = values.trace(axis1=1, axis2=2)
    if trace.imag @ w**-2 > 1e-10 * np.abs(trace) @ w**-2:
        raise InputError(
            "Im Delta(iw_n) is positive, which no bath gives. Check the sign of Delta_iw."
        )
    with limit_blas_threads():
        rule = get_quadrature(len(values))
        reduced = rule.reduce(values) / w[0]
        bath = make_fit_problem(rule, reduced, w[0], weiss=False, power=power).find_bath(
            n_bath, start
        )
    residual = np.mean((np.abs(bath(1j * w) - values) ** 2).sum(axis=(1, 2)) * w**-power)
    return Bath(
        bath.energies, bath.amplitudes[0] if size == 1 else bath.amplitudes, float(residual)
    )


def _read_hybridisation(function: gf.Gf) -> Complex:
    """Return the (n_iw, n, n) values of `function` at positive frequencies."""
    mesh = getattr(function, "mesh", None)
    is_matsubara = isinstance(mesh, gf.triqs.MeshImFreq) and mesh.statistic == "Fermion"
    if not (isinstance(function, gf.triqs.Gf) and is_matsubara):
        raise InputError(
            f"Delta_iw must be one Gf on a fermionic Matsubara mesh, got {function!r}. "
            "Fit a BlockGf block by block."
        )
    values = gf.get_positive_frequencies(function)
    shape = values.shape[1:]
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] > MAX_FLAVOURS:
        raise InputError(
            f"Delta_iw must be scalar or a square matrix of size up to {MAX_FLAVOURS}, got "
            f"shape {shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("Delta_iw contains NaN or infinity. Check how it was computed.")
    return values
