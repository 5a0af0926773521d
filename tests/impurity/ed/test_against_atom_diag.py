"""On a discrete bath, ED at full precision is TRIQS's atom_diag."""

import numpy as np
import pytest
from triqs.operators import c, c_dag, n

from solver_cases import (
    SPINS,
    AtomDiagReference,
    compute_max_difference,
    fill_discrete_bath,
    make_hubbard_interaction,
    make_kanamori_interaction,
)
from triqs_mldmft import ED, Solver

FOUR_SITES = [(-1.1, 0.35), (-0.2, 0.2), (0.15, 0.3), (0.9, 0.45)]
N_IW = 60


def compare_with_atom_diag(beta, structure, h_int, levels, sites, accuracy=1e-8):
    solver = Solver(beta, structure, n_iw=N_IW, method=ED(n_bath=len(sites), precision=1e-12))
    fill_discrete_bath(solver, levels, sites)
    solver.solve(h_int=h_int)
    exact = AtomDiagReference(beta, h_int, levels, sites)
    g_iw = exact.compute_green("iw", N_IW)
    assert compute_max_difference(solver.G_iw, g_iw) < accuracy * max(
        np.abs(g).max() for g in g_iw.values()
    )
    for block, index in levels:
        occupation = solver.orbital_occupations[block][index, index]
        assert occupation == pytest.approx(exact.compute_average(n(block, index)), abs=1e-8)


@pytest.mark.parametrize(
    ("beta", "u", "up", "down", "n_bath"),
    [
        (0.5, 2.0, -1.0, -1.0, 3),
        (10.0, 2.0, -0.4, -0.7, 2),
        (50.0, 3.0, -1.2, -1.2, 4),
        (200.0, 6.0, -3.0, -2.99, 4),
        (30.0, -1.5, 0.7, 0.7, 4),
        (20.0, 1.0, 4.0, 4.0, 3),
        (20.0, 1e-3, 0.0, 0.1, 4),
        (8.0, 2.0, -0.3, -1.0, 0),
    ],
)
def test_one_orbital(beta, u, up, down, n_bath):
    compare_with_atom_diag(
        beta,
        SPINS,
        make_hubbard_interaction(u),
        {("up", 0): up, ("down", 0): down},
        FOUR_SITES[:n_bath],
    )


def test_a_different_bath_for_each_spin():
    """Spin down has the mirror image of the bath of spin up; atom_diag gets that through h_int."""
    beta = 25.0
    sites = FOUR_SITES[:3]
    solver = Solver(beta, SPINS, n_iw=N_IW, method=ED(n_bath=3, precision=1e-12))
    fill_discrete_bath(solver, {("up", 0): -0.8}, sites)
    fill_discrete_bath(
        solver, {("down", 0): -1.1}, [(-energy, hopping) for energy, hopping in sites]
    )
    solver.solve(h_int=make_hubbard_interaction())
    mirror = sum(-2 * energy * n("down", 1 + k) for k, (energy, _) in enumerate(sites))
    exact = AtomDiagReference(
        beta, make_hubbard_interaction() + mirror, {("up", 0): -0.8, ("down", 0): -1.1}, sites
    )
    assert compute_max_difference(solver.G_iw, exact.compute_green("iw", N_IW)) < 1e-8


@pytest.mark.parametrize(("beta", "field"), [(5.0, 0.0), (40.0, 0.3)])
def test_two_orbitals_with_spin_flip_and_pair_hopping(beta, field):
    up = [("up", 0), ("up", 1)]
    down = [("down", 0), ("down", 1)]
    levels = {(spin, orbital): -1.7 + field * orbital for spin, orbital in up + down}
    compare_with_atom_diag(
        beta,
        [("up", 2), ("down", 2)],
        make_kanamori_interaction(2.0, 0.4, up, down),
        levels,
        FOUR_SITES[1:2],
    )


def test_an_interaction_that_mixes_orbitals_gives_a_matrix():
    up = [("up", 0), ("up", 1)]
    down = [("down", 0), ("down", 1)]
    h_int = make_kanamori_interaction(2.0, 0.3, up, down)
    for own, other in (("up", "down"), ("down", "up")):
        h_int += 0.4 * n(other, 0) * (c_dag(own, 0) * c(own, 1) + c_dag(own, 1) * c(own, 0))
    levels = {(spin, orbital): -1.5 + 0.2 * orbital for spin, orbital in up + down}
    compare_with_atom_diag(
        12.0, [("up", 2), ("down", 2)], h_int, levels, FOUR_SITES[2:3], accuracy=1e-6
    )


def test_three_orbitals_in_the_atomic_limit():
    from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

    h_int = h_int_kanamori(["up", "down"], 3, *U_matrix_kanamori(3, 3.0, 0.5), 0.5, off_diag=True)
    levels = {(spin, a): -2.9 + 0.1 * a for spin in ("up", "down") for a in range(3)}
    compare_with_atom_diag(6.0, [("up", 3), ("down", 3)], h_int, levels, [])
