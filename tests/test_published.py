"""Loops as users write them, with no mixing, against exact and published results."""

from pathlib import Path

import numpy as np
import pytest
from triqs.atom_diag import trace_rho_op

from solver_cases import SPINS, make_hubbard_interaction
from triqs_mldmft import Bethe, Cubic, Learned, Solver
from triqs_mldmft.accuracy import compute_sigma_scale
from triqs_mldmft.convert import gf
from triqs_mldmft.numerics.matsubara import compute_frequencies

#: Full diagonalisation with six bath sites; `uncertainty` is its distance from five.
REFERENCE = dict(np.load(Path(__file__).parent / "data" / "impurity.npz"))


def get_values(function, spin="up"):
    return gf.get_positive_frequencies(function[spin])[:, 0, 0]


def run_loop(solver, u, mu, *, lattice=None, sigma=None, staggered=False, step_count=400):
    """Iterate until G changes by less than 1e-5. `solver` may be a factory, called at each step."""
    make_solver = solver if callable(solver) else lambda: solver
    lattice = lattice or Bethe()
    iw = 1j * compute_frequencies(make_solver().beta, 1025)
    previous = np.inf
    sigma = np.broadcast_to(u / 2 if sigma is None else sigma(iw), (2, 1025))
    for _ in range(step_count):
        current = make_solver()
        zeta = iw + mu - sigma
        if staggered:
            root = np.sqrt(zeta[0]) * np.sqrt(zeta[1])
            local = zeta[::-1] * lattice(root) / root
        else:
            local = lattice(zeta)
        g0 = 1 / (1 / local + sigma)
        gf.fill_both_signs(
            current.G0_iw, {"up": g0[0, :, None, None], "down": g0[1, :, None, None]}
        )
        current.solve(h_int=make_hubbard_interaction(u))
        sigma = np.array([get_values(current.Sigma_iw, spin) for spin in ("up", "down")])
        if np.abs(local - previous).max() < 1e-5:
            return current
        previous = local
    raise AssertionError("The loop did not converge.")


def compute_double_occupancy(solver):
    return trace_rho_op(
        solver.density_matrix, make_hubbard_interaction(1.0), solver.h_loc_diagonalization
    )


def compute_moment(solver):
    return solver.orbital_occupations["up"].item() - solver.orbital_occupations["down"].item()


@pytest.mark.parametrize("index", range(len(REFERENCE["U"])))
def test_reference_problem(index):
    beta, u, mu, delta, green, uncertainty = (
        REFERENCE[name][index] for name in ("beta", "U", "mu", "delta_iw", "g_iw", "uncertainty")
    )
    solver = Solver(beta, SPINS)
    iw = 1j * compute_frequencies(beta, 1025)
    gf.fill_both_signs(
        solver.G0_iw, dict.fromkeys(("up", "down"), 1 / (iw + mu - delta)[:, None, None])
    )
    solver.solve(h_int=make_hubbard_interaction(u))
    n = solver.orbital_occupations["down"].item()
    sigma = get_values(solver.Sigma_iw)
    exact_sigma = (iw + mu - delta)[:40] - 1 / green
    allowed = 2e-3 + uncertainty
    assert np.abs(get_values(solver.G_iw)[:40] - green).max() < allowed * np.abs(green).max()
    assert np.abs(sigma[:40] - exact_sigma).max() < allowed * compute_sigma_scale(
        np.abs(exact_sigma - u * n).max(), 0.25
    )
    assert sigma.imag.max() <= 0
    assert solver.Sigma_moments["up"].ravel() == pytest.approx([u * n, u * u * n * (1 - n)])


def test_bethe_metal_against_w2dynamics_and_edipack():
    solver = run_loop(Solver(100, SPINS), 2, 1)
    assert get_values(solver.Sigma_iw)[:3].imag == pytest.approx(
        [-0.08772, -0.21333, -0.31124], rel=0.015
    )
    assert compute_double_occupancy(solver) == pytest.approx(0.08378, abs=2e-3)


def test_bethe_bad_metal_against_iqist_with_a_new_solver_at_each_step():
    solver = run_loop(lambda: Solver(10, SPINS), 2, 1)
    assert get_values(solver.Sigma_iw)[0].imag == pytest.approx(-0.9030, rel=0.006)
    assert get_values(solver.G_iw)[0].imag == pytest.approx(-0.7161, rel=0.006)


def test_bethe_insulator_against_ctseg_stays_exactly_paramagnetic():
    solver = run_loop(Solver(100, SPINS), 3.5, 1.75)
    assert get_values(solver.Sigma_iw)[0].imag == pytest.approx(-70.7, rel=0.1)
    assert np.array_equal(solver.G_iw["up"].data, solver.G_iw["down"].data)


@pytest.mark.parametrize(
    ("u", "temperature", "shift", "density", "double"),
    [
        (4, 0.5, 0, 1, 0.16498),
        (8, 0.5, 0, 1, 0.08092),
        (12, 0.5, 0, 1, 0.02557),
        (8, 0.3, -2, 0.84084, 0.04804),
    ],
)
def test_cubic_lattice_against_fuchs_et_al(u, temperature, shift, density, double):
    solver = run_loop(Solver(1 / temperature, SPINS), u, u / 2 + shift, lattice=Cubic(1.0))
    assert solver.G_iw.total_density().real == pytest.approx(density, abs=2e-3)
    assert compute_double_occupancy(solver) == pytest.approx(double, abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.79, 0.8, 0.9, 1.0, 1.01])
@pytest.mark.parametrize("use_new_solver", [False, True])
def test_loop_converges_at_threshold_between_learned_model_and_ed(fraction, use_new_solver):
    estimate = Learned()(
        run_loop(Solver(60, SPINS, method="learned"), 2, 1.2).solution.problem
    ).error_estimate
    solver = Solver(60, SPINS, tolerance=estimate / fraction)
    solver = run_loop(
        (lambda: Solver(60, SPINS, tolerance=estimate / fraction)) if use_new_solver else solver,
        2,
        1.2,
        step_count=60,
    )
    assert solver.error_estimate <= estimate / fraction


def test_reused_solver_matches_new_solver_over_sweep():
    reused = Solver(30, SPINS)
    for u in 1, 2, 30, 2.8, 1:  # the third is outside the learned model's domain
        new = run_loop(Solver(30, SPINS), u, u / 2)
        old = run_loop(reused, u, u / 2)
        assert old.method_used == new.method_used == ("ed" if u == 30 else "learned")
        assert np.abs(old.G_iw["up"].data - new.G_iw["up"].data).max() < 1e-4


@pytest.mark.parametrize(("beta", "ordered"), [(20, True), (6, False)])
def test_seeded_antiferromagnet_orders_below_neel_temperature(beta, ordered):
    solver = run_loop(Solver(beta, SPINS), 2, 1, sigma=lambda iw: [[0.99], [1.01]], staggered=True)
    assert compute_moment(solver) > 0.8 if ordered else abs(compute_moment(solver)) < 1e-3
