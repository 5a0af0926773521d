"""Continuation of self-energies whose real-axis form is known, and of input as users have it."""

import subprocess
import sys

import numpy as np
import pytest
from h5 import HDFArchive
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad, trapezoid
from scipy.signal import hilbert

from solver_cases import SPINS, make_bethe_solver, make_hubbard_interaction
from spectral_cases import Case, load_nrg_cases, make_gf
from triqs_mldmft import Bethe, Continuation, LatticeSolver, Square
from triqs_mldmft.continuation.grid import Grid
from triqs_mldmft.continuation.training.scoring import POINTS
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError

CASE = Case.load_nrg("nrg_U3_n0.9_b50")
NOISY, ERROR = CASE.measure_sigma(1e-4)


def make_sigma(values, beta=CASE.beta):
    return make_gf(values, beta)


def test_the_hilbert_transform_of_a_triangle():
    z = 0.4 + 0.3j
    exact = quad(
        lambda w: np.interp(w, [-1, 0.5, 1], [0, 1, 0]) / (z - w),
        -1,
        1,
        points=[0.5],
        complex_func=True,
    )[0]
    assert Grid(np.array([-1, 0.5, 1])).compute_kernel(z).item() == pytest.approx(exact)


@pytest.mark.parametrize(("level", "bound"), [(1e-3, 0.048), (1e-4, 0.037), (1e-5, 0.025)])
def test_nrg_self_energies_come_out_causal_and_better_than_maxent(level, bound):
    """The bounds are 1.2 times the errors in the manual, and about half of ana_cont's."""
    errors = []
    coverage = []
    for case in load_nrg_cases():
        values, error = case.measure_sigma(level)
        result = Continuation().run(make_sigma(values, case.beta), error, case.moments)
        assert result.Sigma_w.data.imag.max() <= 0
        assert (result.hartree.item(), result.sum_rule.item()) == pytest.approx(
            case.moments, rel=5e-3, abs=1e-3
        )
        assert abs(result.chi2 - 1) < 4 / len(result.residual[0]) ** 0.5  # standard deviations
        errors.append(case.compute_error(result.sigma(POINTS)))
        coverage.append(case.compute_coverage(result))
    assert np.median(errors) < bound
    assert 0.75 < np.mean(coverage) < 0.99


def test_the_real_part_on_the_mesh_follows_from_the_imaginary_part():
    result = Continuation().run(make_sigma(NOISY), ERROR, CASE.moments)
    sigma = result.Sigma_w.data.ravel()
    expected = CASE.sigma_inf - hilbert(sigma.imag, 16 * len(sigma))[: len(sigma)].imag
    assert sigma.real == pytest.approx(expected, abs=3e-3 * np.ptp(expected))
    assert sigma.real == pytest.approx(result.sigma(result.w).real.ravel(), abs=1e-8)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(1e-3, 1e3), st.floats(-5, 5))
def test_the_energy_unit_and_a_constant_do_not_matter(unit, shift):
    moments = unit * (CASE.sigma_inf + shift), unit**2 * CASE.weight
    scaled = Continuation().run(
        make_sigma(unit * (NOISY + shift), CASE.beta / unit), unit * ERROR, moments
    )
    plain = Continuation().run(make_sigma(NOISY), ERROR, CASE.moments)
    z = np.linspace(-3, 3, 31) + 0.1j
    assert scaled.sigma(unit * z) / unit - shift == pytest.approx(plain.sigma(z), rel=0.02)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (make_sigma(NOISY * np.nan), {}, "NaN"),
        (make_sigma(NOISY.conj()), {}, "No causal self-energy fits"),
        (
            gf.triqs.Gf(
                mesh=gf.triqs.MeshImFreq(beta=5, statistic="Boson", n_iw=50), target_shape=[1, 1]
            ),
            {},
            "bosonic",
        ),
        (
            gf.triqs.Gf(mesh=gf.triqs.MeshReFreq(window=(-1, 1), n_w=50), target_shape=[1, 1]),
            {},
            "real axis",
        ),
        (make_bethe_solver(), {}, "solve first"),
        (make_sigma(NOISY), {"moments": (0, 9)}, "contradict the data"),
        (make_sigma(NOISY), {"error": ERROR[:7]}, "error has shape"),
        (make_sigma(NOISY), {"mesh": (1, -1, 10)}, "mesh"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(InputError, match=message):
        Continuation().run(source, **options)


def test_no_interaction_gives_the_bare_band():
    solver = make_bethe_solver(mu=0.0)
    solver.solve(h_int=make_hubbard_interaction(0.0))
    spectrum = (
        Continuation().run(solver).spectral_function(Bethe(), 0.0, w=[0, 0.6], broadening=0)["up"]
    )
    assert pytest.approx(np.array([1, 0.8]) * 2 / np.pi) == spectrum.A


@pytest.mark.parametrize("method", ["auto", "ed"])
def test_a_noiseless_sigma_alone_gives_the_spectrum_and_not_the_poles_of_its_bath(method):
    solver = LatticeSolver(CASE.beta, SPINS, method=method)
    solver.solve(h_int=make_hubbard_interaction(3.0), lattice=Bethe(), mu=CASE.mu)
    assert CASE.compute_error(Continuation().run(solver.Sigma_iw["up"]).sigma(POINTS)) < 0.1


def test_our_own_solution_gives_a_fermi_liquid_that_survives_an_archive(tmp_path):
    solver = LatticeSolver(60, SPINS)
    lattice = Square(0.25)
    solver.solve(h_int=make_hubbard_interaction(1.5), lattice=lattice, mu=0.5)
    result = Continuation().run(solver, mesh=(-6, 6, 1201), lattice=lattice, mu=0.5)
    spectrum = result.spectral_function()["up"]
    assert result.Z["up"] == pytest.approx(
        1 / (1 - solver.Sigma_iw["up"](0).item().imag * 60 / np.pi), rel=0.1
    )
    assert trapezoid(spectrum.A, spectrum.w) == pytest.approx(1, abs=0.01)
    assert 2 * trapezoid(spectrum.A / (1 + np.exp(60 * spectrum.w)), spectrum.w) == pytest.approx(
        solver.density, abs=0.01
    )
    assert -result.local_green()["up"].data[:, 0, 0].imag / np.pi == pytest.approx(spectrum.A)
    assert result.eta()["up"] < 1e-3
    k = np.stack(np.meshgrid(*[(np.arange(40) + 0.5) * np.pi / 40] * 2), axis=-1).reshape(-1, 2)
    local = result.spectral_function(w=[-1, 0, 1], broadening=0.1)["up"].A
    assert result.momentum_resolved(k, w=[-1, 0, 1], broadening=0.1)["up"].mean(0) == pytest.approx(
        local, rel=1e-3
    )
    with HDFArchive(str(tmp_path / "a.h5"), "w") as archive:
        archive["result"] = result
        restored = archive["result"]
    assert np.array_equal(restored.spectral_function(lattice)["down"].upper, spectrum.upper)


@pytest.mark.slow
def test_a_raw_cthyb_run_gets_the_hartree_term_and_not_its_tail():
    cthyb = pytest.importorskip("triqs_cthyb")
    ours = make_bethe_solver(mu=0.4)
    solver = cthyb.Solver(beta=10, gf_struct=SPINS)
    solver.G0_iw << ours.G0_iw
    for each in solver, ours:
        each.solve(h_int=make_hubbard_interaction(), n_cycles=60000, length_cycle=50, verbosity=0)
    found = Continuation().run(solver)
    exact = Continuation().run(ours)
    assert found.hartree["up"] == pytest.approx(ours.Sigma_Hartree["up"].item().real, abs=0.03)
    z = np.linspace(-2, 2, 9) + 1j
    assert found.sigma(z)["up"] == pytest.approx(exact.sigma(z)["up"], abs=0.1)


def test_the_default_path_loads_neither_tensorflow_nor_numba():
    code = """
import sys, numpy, triqs_mldmft
w = numpy.arange(1, 99, 2) / 9
triqs_mldmft.Continuation().run((w, 2 / (1j * w + 1j)))
assert not {"tensorflow", "keras", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_self_consistent_loop_beats_pade():
    pytest.importorskip("tensorflow")
    case = Case.load_nrg("nrg_U2_b10")
    values, error = case.measure_sigma(1e-3)
    sigma = make_sigma(values, case.beta)
    model = {"lattice": Bethe(), "mu": case.mu, "U": 2.0}
    result = Continuation("self_consistent").run(sigma, error, **model)
    assert case.compute_error(result.sigma(POINTS)) < case.compute_pade_error(sigma)
    assert result.sum_rule == pytest.approx(1, abs=0.01)
