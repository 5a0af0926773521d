"""Small impurity models for the tests of Solver, and their exact solution by TRIQS's atom_diag."""

import numpy as np
from triqs.atom_diag import (
    AtomDiag,
    atomic_density_matrix,
    atomic_g_iw,
    atomic_g_l,
    atomic_g_tau,
    trace_rho_op,
)
from triqs.operators import Operator, c, c_dag, n

from triqs_mldmft import Bethe, Solver
from triqs_mldmft.convert.gf import triqs as tg
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem

SPINS = [("up", 1), ("down", 1)]
QUICK_QMC = {"n_cycles": 2000, "n_warmup_cycles": 200, "length_cycle": 20, "verbosity": 0}
#: Energy and hopping of each bath site.
SITES = [(-0.6, 0.4), (0.3, 0.5)]


def make_hubbard_interaction(u=2.0):
    return u * n("up", 0) * n("down", 0)


def make_bethe_solver(beta=10.0, mu=1.0, **options):
    solver = Solver(beta, SPINS, **options)
    solver.G0_iw << tg.inverse(tg.iOmega_n + mu - 0.25 * tg.SemiCircular(1.0))
    return solver


def fill_discrete_bath(solver, levels, sites=SITES):
    """Set G0_iw from `levels`, {(block, index): level}, with one copy of `sites` per flavour."""
    for (block, index), level in levels.items():
        g0 = solver.G0_iw[block]
        iw = np.array([complex(w) for w in g0.mesh])
        g0.data[:, index, index] = 1 / (iw - level - sum(v**2 / (iw - e) for e, v in sites))


class AtomDiagReference:
    """The model of `fill_discrete_bath`, with the bath sites as extra indices of each block."""

    def __init__(self, beta, h_int, levels, sites=SITES):
        self.beta = beta
        block_sizes = {}
        h = 1 * h_int
        for block, _ in levels:
            block_sizes[block] = block_sizes.get(block, 0) + 1
        self.impurity_block_sizes = dict(block_sizes)
        for (block, index), level in levels.items():
            h += level * n(block, index)
            for energy, hopping in sites:
                site = block_sizes[block]
                block_sizes[block] += 1
                h += energy * n(block, site)
                h += hopping * (
                    c_dag(block, index) * c(block, site) + c_dag(block, site) * c(block, index)
                )
        flavours = [(block, i) for block, size in block_sizes.items() for i in range(size)]
        numbers = [sum(n(block, i) for i in range(size)) for block, size in block_sizes.items()]
        conserved = [number for number in numbers if (h * number - number * h).is_zero()]
        # AtomDiag's own partition takes minutes on some of these models.
        self.atom = AtomDiag(h, flavours, conserved or [sum(numbers)])

    def compute_green(self, axis, point_count):
        make_green = {"iw": atomic_g_iw, "tau": atomic_g_tau, "l": atomic_g_l}[axis]
        g = make_green(self.atom, self.beta, list(self.impurity_block_sizes.items()), point_count)
        return {block: function.data for block, function in g}

    def compute_average(self, operator):
        return trace_rho_op(atomic_density_matrix(self.atom, self.beta), operator, self.atom)


def make_kanamori_interaction(u, j, up, down):
    """Two orbitals with spin flip and pair hopping; `up` and `down` list (block, index) pairs."""
    h = u * (n(*up[0]) * n(*down[0]) + n(*up[1]) * n(*down[1]))
    h += (u - 3 * j) * (n(*up[0]) * n(*up[1]) + n(*down[0]) * n(*down[1]))
    for a, b in ((0, 1), (1, 0)):
        h += (u - 2 * j) * n(*up[a]) * n(*down[b])
        h -= j * c_dag(*up[a]) * c(*down[a]) * c_dag(*down[b]) * c(*up[b])
        h += j * c_dag(*up[a]) * c_dag(*down[a]) * c(*down[b]) * c(*up[b])
    return h


def compute_max_difference(g, other):
    """Return the largest difference between a BlockGf and another, or a dict of arrays."""
    if not isinstance(other, dict):
        other = {block: function.data for block, function in other}
    return max(np.abs(function.data - other[block]).max() for block, function in g)


def make_bethe_problem(beta, u, shift=0.0, field=0.0, n_iw=1025):
    """Return an impurity in a semicircular bath with D = 1, at mu = U/2 + shift."""
    weiss = Bethe()(1j * compute_frequencies(beta, n_iw) + shift / 3) / 4 - u / 2 - shift
    return ImpurityProblem.hubbard(beta, u, weiss - field, weiss + field)


def make_two_orbital_solver(beta, mu, **options):
    solver = Solver(beta, [("up", 2), ("down", 2)], **options)
    solver.G0_iw << tg.inverse(tg.iOmega_n + mu - 0.25 * tg.SemiCircular(1.0))
    return solver


def make_quartic_operator(interaction, flavours):
    """Return the operator of an `interaction` tensor, for the (block, index) of each flavour."""
    labels = list(flavours)
    operator = Operator()
    for indices in np.argwhere(interaction):
        a, b, i, j = (labels[index] for index in indices)
        operator += interaction[tuple(indices)].item() / 2 * c_dag(*a) * c_dag(*b) * c(*j) * c(*i)
    return operator
