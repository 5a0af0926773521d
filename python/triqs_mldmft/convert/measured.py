"""Measured functions on time, Legendre and DLR meshes, as values at Matsubara frequencies.

Each transform returns an (n_iw, n, n) array, for the positive frequencies that its input resolves.
"""

import numpy as np
from scipy.interpolate import CubicSpline

from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex
from . import gf

_DLR_MESHES = ("MeshDLR", "MeshDLRImFreq", "MeshDLRImTime")
_MIN_FREQUENCIES = 8
_DLR_FREQUENCY_RANGE = (32, 2**15)
#: With this many time points for each frequency, w_n times the bin width stays below about 1.
_TIME_POINTS_PER_FREQUENCY = 6


def _get_matrices(g: gf.Gf) -> Complex:
    return g.data if g.data.ndim == 3 else g.data[:, None, None]


def transform_tau_to_iw(g_tau: gf.Gf) -> Complex:
    """Return the Fourier transform of the cubic spline through G(tau).

    TRIQS's transform fits the tail to derivatives at tau = 0 and beta, which amplifies noise. This
    one is local: each point contributes with the weight of its bin.
    """
    values = _get_matrices(g_tau)
    bin_count = len(values) - 1
    n_iw = min(max(_MIN_FREQUENCIES, len(values) // _TIME_POINTS_PER_FREQUENCY), bin_count)
    bins = np.arange(bin_count)
    spline = CubicSpline(np.arange(len(values)), values)
    phases = compute_frequencies(bin_count, n_iw)[:, None, None]
    antiperiodic = np.exp(1j * np.pi * bins / bin_count)[:, None, None]
    nodes, weights = np.polynomial.legendre.leggauss(5)
    g_iw = np.zeros((n_iw, *values.shape[1:]), complex)
    for offset, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        series = np.fft.ifft(antiperiodic * spline(bins + offset), axis=0)[:n_iw]
        g_iw += weight * np.exp(1j * phases * offset) * series
    return g_tau.mesh.beta * g_iw


def transform_legendre_to_iw(g_l: gf.Gf) -> Complex:
    """Return G(iw) from Legendre coefficients, at the frequencies where truncation is small."""
    n_iw = max(_MIN_FREQUENCIES, len(g_l.mesh) ** 2 // 30)
    mesh = gf.make_matsubara_mesh(g_l.mesh.beta, n_iw)
    g_iw = gf.triqs.Gf(mesh=mesh, target_shape=g_l.target_shape)
    g_iw.set_from_legendre(g_l)
    return gf.get_positive_frequencies(g_iw)


def estimate_legendre_error(g_l: gf.Gf) -> float:
    """Return the error of G(iw), from the last coefficients: they show noise and truncation."""
    last = np.einsum("laa->la", _get_matrices(g_l)[-max(4, len(g_l.data) // 6) :])
    return float(np.sqrt(np.mean(np.abs(last) ** 2) / 2))


def is_dlr_mesh(mesh: gf.Mesh) -> bool:
    """Return whether `mesh` is one of TRIQS's discrete Lehmann representations."""
    return type(mesh).__name__ in _DLR_MESHES


def transform_dlr_to_iw(g: gf.Gf) -> Complex:
    """Return the values of a function on a DLR mesh, up to 8 times the mesh's `w_max`.

    The DLR basis cannot represent a constant: it interpolates one with huge coefficients, and with
    errors of order 1 between its frequencies. So the constant that minimises the coefficients,
    which is the Hartree term of a self-energy, is subtracted first.
    """
    mesh = g.mesh
    n_iw = int(np.clip(4 * mesh.beta * mesh.w_max / np.pi, *_DLR_FREQUENCY_RANGE))
    g = gf.triqs.Gf(mesh=mesh, data=np.array(_get_matrices(g), complex))
    constant = np.zeros(g.target_shape, complex)
    if isinstance(mesh, gf.triqs.MeshDLRImFreq):
        unit = gf.triqs.make_gf_dlr(gf.triqs.Gf(mesh=mesh, data=np.ones(len(mesh), complex))).data
        constant = np.tensordot(unit.conj(), gf.triqs.make_gf_dlr(g).data, 1) / np.vdot(unit, unit)
        g.data[:] -= constant
    if not isinstance(mesh, gf.triqs.MeshDLR):
        g = gf.triqs.make_gf_dlr(g)
    return gf.get_positive_frequencies(gf.triqs.make_gf_imfreq(g, n_iw)) + constant
