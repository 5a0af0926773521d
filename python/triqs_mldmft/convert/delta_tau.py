"""The Fourier transform of a hybridisation whose edges the time mesh barely resolves.

TRIQS's transform then has the error of the trapezoidal rule, which acts as a shift of the level.
"""

import numpy as np

from ..errors import InputError
from ..numerics.causal import solve_non_negative_least_squares
from ..numerics.matsubara import compute_frequencies
from ..problem import DEFAULT_TOLERANCE
from ..util.arrays import Complex, Real
from . import gf

#: Bounds on the relative error of G from the time mesh: to use the plain transform, and to refuse.
_NEGLIGIBLE_ERROR = DEFAULT_TOLERANCE / 20
_MAX_ERROR = DEFAULT_TOLERANCE / 4
#: In units of 1 / (time step): the highest resolved energy, and the highest trial pole.
_MAX_RESOLVED_ENERGY = 4
_MAX_TRIAL_ENERGY = 10
#: The spacing of the trial poles in asinh(energy / pi T).
_GRID_STEP = 0.02
#: The fit uses up to this many points from each edge, spaced geometrically.
_EDGE_POINT_COUNT = 60
#: Unresolved weight below this multiple of the scatter of the points near the edges is noise.
_NOISE_FACTOR = 5


def transform_delta_tau(values_tau: Complex, beta: float, n_iw: int, name: str) -> Complex:
    """Return (n_iw, n, n) values at w_n > 0, from the (n_tau, n, n) hermitian `values_tau`.

    Where the plain transform is too inaccurate, a fitted pole sum is transformed exactly, and only
    the remainder numerically.

    Raises
    ------
    InputError
        If the function, which the message calls `name`, decays within one time step.
    """
    step = beta / (len(values_tau) - 1)
    edge_change = np.abs(values_tau[[0, -1]] - values_tau[[1, -2]]).max()
    # abs(G) <= beta / pi converts an error of the level to a relative error of G.
    if step * edge_change / 12 * beta / np.pi < _NEGLIGIBLE_ERROR:
        return gf.transform_tau_to_iw(values_tau, beta, n_iw)

    tau = np.linspace(0, beta, len(values_tau))
    offsets = np.geomspace(1, len(tau) / 2, _EDGE_POINT_COUNT).astype(int) - 1
    indices = np.union1d(offsets, len(tau) - 1 - offsets)
    half_count = int(np.arcsinh(_MAX_TRIAL_ENERGY * beta / (np.pi * step)) / _GRID_STEP)
    grid = np.pi / beta * np.sinh(_GRID_STEP * np.arange(-half_count, half_count + 1))
    kernel = _make_kernel(grid, beta, tau[indices])
    is_used = np.zeros(len(grid), bool)
    for diagonal in values_tau.real.diagonal(axis1=1, axis2=2).T:
        scale = np.abs(diagonal).max() or 1.0
        weights = scale * solve_non_negative_least_squares(kernel, diagonal[indices] / scale)[0]
        is_used |= weights > 0
        remainder = diagonal - _make_kernel(grid[weights > 0], beta, tau) @ weights[weights > 0]
        edges = np.concatenate([remainder[:_EDGE_POINT_COUNT], remainder[-_EDGE_POINT_COUNT:]])
        unresolved = weights[np.abs(grid) * step > _MAX_RESOLVED_ENERGY].sum()
        unresolved -= _NOISE_FACTOR * edges.std()
        if unresolved * step / _MAX_RESOLVED_ENERGY * beta / np.pi > _MAX_ERROR:
            raise InputError(
                f"{name} decays within one time step, {step:.3g}: the bath has weight above "
                f"{_MAX_RESOLVED_ENERGY / step:.3g}. Increase n_tau = {len(tau)}, or give G0_iw."
            )

    # A positive semidefinite residue has off-diagonal elements only where it has diagonal ones.
    flat = values_tau.reshape(len(tau), -1)
    energies = grid[is_used]
    residues = np.linalg.lstsq(kernel[:, is_used], flat[indices], rcond=None)[0]
    remainder_tau = (flat - _make_kernel(energies, beta, tau) @ residues).reshape(values_tau.shape)
    poles_iw = 1 / (1j * compute_frequencies(beta, n_iw)[:, None] - energies) @ residues
    remainder_iw = gf.transform_tau_to_iw(remainder_tau, beta, n_iw)
    return remainder_iw + poles_iw.reshape(remainder_iw.shape)


def _make_kernel(energies: Real, beta: float, tau: Real) -> Real:
    """Return the (n_tau, n_poles) values of poles of unit weight at `energies`."""
    return -np.exp(-np.outer(tau, energies) - np.logaddexp(0, -beta * energies))
