"""TRIQS's Green's functions, and their conversion to and from arrays.

Only this module imports them, from ``triqs.gfs`` in TRIQS 4.0 and ``triqs.gf`` in 3.x. Use
``gf.triqs.MeshImFreq`` and so on, with the keywords that both versions take.
"""

from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from ..errors import import_required
from ..util.arrays import Blocks, Complex

import_required("triqs", "This feature")
triqs: Any = import_required("triqs.gfs" if find_spec("triqs.gfs") else "triqs.gf", "This feature")

#: TRIQS has no type annotations.
Gf: TypeAlias = Any
BlockGf: TypeAlias = Any
Mesh: TypeAlias = Any

#: The time step in the energy unit that `transform_tau_to_iw` uses.
_SCALED_TIME_STEP = 0.01


def make_matsubara_mesh(beta: float, n_iw: int) -> Mesh:
    """Return the fermionic mesh with `n_iw` frequencies of each sign."""
    return triqs.MeshImFreq(beta=beta, statistic="Fermion", n_iw=n_iw)


def get_positive_frequencies(g: Gf) -> Complex:
    """Return a view of the (n_iw, n, n) values of a fermionic Matsubara function at w_n > 0."""
    data = g.data if g.data.ndim == 3 else g.data[:, None, None]
    only_positive = g.mesh.positive_only  # a method in 3.3, a property in 4.0
    return (
        data
        if (only_positive() if callable(only_positive) else only_positive)
        else data[len(data) // 2 :]
    )


def get_block_values(g: BlockGf) -> Blocks:
    """Return a copy of the (n_iw, n, n) values of each block of `g` at w_n > 0."""
    return {block: get_positive_frequencies(part).copy() for block, part in g}


def extend_to_negative_frequencies(values_iw: Complex) -> Complex:
    """Extend (n_iw, n, n) values to negative frequencies, by f(-iw) = f(iw)^dagger."""
    return np.concatenate([values_iw[::-1].conj().transpose(0, 2, 1), values_iw])


def make_block_gf(mesh: Mesh, data: Blocks) -> BlockGf:
    """Return a ``BlockGf`` with a copy of `data`, which covers the whole of `mesh`."""
    blocks = [
        triqs.Gf(mesh=mesh, data=np.array(values, complex, order="C")) for values in data.values()
    ]
    return triqs.BlockGf(name_list=list(data), block_list=blocks, make_copies=False)


def make_time_mesh(beta: float, n_tau: int) -> Mesh:
    """Return the fermionic mesh of `n_tau` points from 0 to beta."""
    return triqs.MeshImTime(beta=beta, statistic="Fermion", n_tau=n_tau)


def make_bosonic_time_gf(beta: float, values_tau: Complex) -> Gf:
    """Return a scalar-valued bosonic function with (n_tau,) `values_tau` from 0 to `beta`."""
    mesh = triqs.MeshImTime(beta=beta, statistic="Boson", n_tau=len(values_tau))
    return triqs.Gf(mesh=mesh, data=np.array(values_tau, complex))


def make_legendre_mesh(beta: float, n_l: int) -> Mesh:
    """Return the fermionic mesh of the first `n_l` Legendre coefficients."""
    return triqs.MeshLegendre(beta=beta, statistic="Fermion", max_n=n_l)


def fill_both_signs(g: BlockGf, values_iw: Blocks) -> None:
    """Write values at positive frequencies into `g`, in place, with f(-iw) = f(iw)^dagger."""
    for block, values in values_iw.items():
        data = g[block].data
        n_iw = len(values)
        data[n_iw:] = values
        np.conjugate(values.transpose(0, 2, 1), out=data[n_iw - 1 :: -1])


def transform_tau_to_iw(values_tau: Complex, beta: float, n_iw: int) -> Complex:
    """Return the values at `n_iw` positive frequencies, from (n_tau, n, n) `values_tau`."""
    # TRIQS models the tail with poles at energies 0 and +-1, so the energy unit must suit the grid.
    scaled_beta = len(values_tau) * _SCALED_TIME_STEP
    g_tau = triqs.Gf(
        mesh=make_time_mesh(scaled_beta, len(values_tau)), data=np.array(values_tau, complex)
    )
    g_iw = triqs.Gf(mesh=make_matsubara_mesh(scaled_beta, n_iw), target_shape=values_tau.shape[1:])
    g_iw.set_from_fourier(g_tau)
    return get_positive_frequencies(g_iw) * (beta / scaled_beta)
