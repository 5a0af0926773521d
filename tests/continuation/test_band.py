"""The 90 % band, the scattering rate and the default mesh."""

import numpy as np
import pytest
from scipy.integrate import trapezoid

import spectral_cases
from solver_cases import SPINS, make_hubbard_interaction
from spectral_cases import Case, extrapolate_scattering_rate
from triqs_mldmft import Bethe, Continuation, LatticeSolver
from triqs_mldmft.continuation.estimate import compute_band
from triqs_mldmft.continuation.matsubara_data import MatsubaraData
from triqs_mldmft.continuation.pipeline import continue_blocks


def solve_bethe_lattice(beta, u, **options):
    solver = LatticeSolver(beta, SPINS)
    solver.solve(h_int=make_hubbard_interaction(u), lattice=Bethe(), **options)
    return solver


@pytest.mark.parametrize(
    "case",
    [
        spectral_cases.make_atom(4, 0.5),
        spectral_cases.make_heavy_fermion(0.03, 3.2, 500),
        spectral_cases.make_three_scales(6, 0.7, 300),
    ],
    ids=lambda case: case.name,
)
def test_band_contains_an_unfamiliar_spectrum(case):
    inputs = [case.sigma_iw, *(case.measure_sigma(level)[0] for level in (1e-4, 1e-5))]
    coverage = [case.compute_coverage(Continuation().run((case.w_n, values))) for values in inputs]
    assert np.mean(coverage) > 0.8


def test_band_of_our_own_solution_contains_the_nrg_spectrum():
    cases = [Case.load_nrg(name) for name in ("nrg_U2_b50", "nrg_U3_n0.9_b50", "nrg_U2.5_b15")]
    results = [Continuation().run(solve_bethe_lattice(c.beta, c.u, mu=c.mu)) for c in cases]
    assert min(map(Case.compute_coverage, cases, results)) > 0.8


@pytest.mark.parametrize("solver_error", [5e-3, 5e-2])
def test_band_on_the_matsubara_axis_includes_the_solver_error(solver_error):
    case = Case.load_nrg("nrg_U2_b50")
    sigma, green = ({"": values[:, None, None]} for values in (case.sigma_iw, case.green_iw))
    data = MatsubaraData(case.beta, sigma, green, solver_error=solver_error)
    members = continue_blocks(data)[""].evaluate(1j * case.w_n[:16], None)[..., 0, 0]
    changes = np.abs(case.green_iw[:16] ** 2 * (members - members[0])).max(1)
    width = compute_band(changes)[1] / np.abs(case.green_iw).max()
    assert 0.65 * solver_error < width < 1.35 * solver_error + 0.01


@pytest.mark.parametrize("beta", [70, 100, 200, 400])
def test_scattering_rate_of_a_doped_mott_insulator(beta):
    solver = solve_bethe_lattice(beta, 4.0, density=0.8)
    (estimate,) = Continuation().run(solver).estimates["up"]
    expected = extrapolate_scattering_rate(estimate.values)
    lower, upper = compute_band(-estimate.evaluate(0.0, None).imag.ravel())
    assert lower < expected < upper
    assert beta > 200 or 1 / 1.5 < estimate.scattering_rate / expected < 1.5


@pytest.mark.parametrize("is_lattice_known", [False, True])
def test_default_mesh_contains_a_band_that_is_wider_than_sigma(is_lattice_known):
    density = 0.2 * np.exp(-(((np.abs(spectral_cases.ENERGIES) - 0.1) / 0.03) ** 2))
    case = Case.from_spectrum("phonon", 100, density)
    options = {"lattice": Bethe(), "mu": case.mu} if is_lattice_known else {}
    result = Continuation().run((case.w_n, case.measure_sigma(1e-5)[0]), **options)
    spectrum = result.spectral_function(Bethe(), case.mu)
    assert trapezoid(spectrum.A, spectrum.w) == pytest.approx(1, abs=0.01)
    assert (result.mesh.w_max > 1) == is_lattice_known


@pytest.mark.parametrize("is_sigma_alone", [False, True])
def test_default_mesh_resolves_a_nearly_empty_band(is_sigma_alone):
    solver = solve_bethe_lattice(30, 4.0, density=0.05)
    result = Continuation().run(solver.Sigma_iw if is_sigma_alone else solver)
    spectrum = result.spectral_function(Bethe(), solver.mu)["up"]
    assert np.count_nonzero(np.abs(spectrum.w + solver.mu) < 1) > 90
    assert trapezoid(spectrum.A, spectrum.w) == pytest.approx(1, abs=0.01)
