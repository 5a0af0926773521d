"""Noise and tails as QMC codes make them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import trapezoid
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

from solver_cases import SPINS, make_hubbard_interaction
from spectral_cases import NOISE_KINDS, Case, draw_complex_noise, make_gf
from triqs_mldmft import Bethe, Continuation, LatticeSolver
from triqs_mldmft.continuation.matsubara_data import MatsubaraData, average_equivalent
from triqs_mldmft.continuation.training.scoring import POINTS
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import AccuracyWarning

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "continuation"
CASE = Case.load_nrg("nrg_U3_n0.9_b50")
NOISY, ERROR = CASE.measure_sigma(1e-4)


def load_table(name):
    """Return (w_n, Sigma) and the error columns."""
    table = np.load(DATA_DIRECTORY / f"{name}.npz")["table"]
    return (table[:, 0], table[:, 1] + 1j * table[:, 2]), table[:, 3:]


def test_error_and_moments_are_estimated_from_sigma_alone():
    result = Continuation().run((CASE.w_n, NOISY))
    (estimate,) = result.estimates[""]
    assert np.median(estimate.error[:100] / ERROR[:100]) == pytest.approx(1, abs=0.3)
    assert (result.hartree.item(), result.sum_rule.item()) == pytest.approx(CASE.moments, rel=0.03)
    assert CASE.compute_error(result.sigma(POINTS)) < 0.12


@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_each_kind_of_noise_gives_the_spectrum_and_z(kind):
    case = Case.load_nrg("nrg_U2_b50")
    values = NOISE_KINDS[kind](case, 1e-4, np.random.default_rng(1))
    result = Continuation().run((case.w_n, values))
    assert case.compute_error(result.sigma(POINTS)) < 0.09
    assert result.Z.item() == pytest.approx(case.z, rel=0.05)
    assert result.sum_rule.item() == pytest.approx(case.weight, rel=0.05)


def test_analytic_tail_is_removed():
    tail = CASE.sigma_inf + 1.2 * CASE.weight / (1j * CASE.w_n)
    result = Continuation().run((CASE.w_n, np.r_[NOISY[:60], tail[60:]]))
    assert result.estimates[""][0].tail_start == 60
    assert CASE.compute_error(result.sigma(POINTS)) < 0.15


def test_early_tail_fit_gets_little_weight():
    tail = CASE.sigma_iw * (1 + 2e-3 * np.tanh(CASE.w_n / 4))
    result = Continuation().run((CASE.w_n, np.r_[NOISY[:10], tail[10:]]))
    assert CASE.compute_error(result.sigma(POINTS)) < 0.15


@pytest.mark.parametrize("has_error", [True, False])
def test_smooth_spurious_tail_does_not_change_the_sum_rule(has_error):
    source, errors = load_table("spurious_tail")
    result = Continuation().run(source, errors.max(1) if has_error else None)
    assert result.sum_rule.item() == pytest.approx(1.44, rel=0.02)
    assert result.Z.item() > 0.2


@pytest.mark.parametrize(("start", "factor"), [(6, 2.0), (6, 0.3), (25, 1.5), (25, -1.0)])
def test_tail_that_contradicts_its_error_bars_is_removed(start, factor):
    case = Case.load_nrg("nrg_U2.5_b15")
    change = (factor - 1) * np.tanh(np.maximum(case.w_n / start - 1, 0) ** 2)
    values = case.sigma_iw + change * (case.sigma_iw - case.sigma_inf)
    values += 5e-4 * draw_complex_noise(np.random.default_rng(0), len(values))
    result = Continuation().run((case.w_n, values), 5e-4)
    assert result.sum_rule.item() == pytest.approx(case.weight, rel=0.03 if start > 10 else 0.08)


def test_legendre_noise_at_high_frequency_does_not_distort_the_low_frequencies():
    source, _ = load_table("legendre_noise")
    result = Continuation().run(source)
    assert result.sigma(1j * source[0][0]).item() == pytest.approx(6.341 - 0.276j, abs=0.004)
    assert result.Z.item() == pytest.approx(0.156, abs=0.03)
    assert result.hartree.item() == pytest.approx(7, abs=0.07)


@pytest.mark.parametrize(("beta", "u", "noise"), [(10, 4, 1e-4), (30, 2, 1e-3)])
def test_legendre_filter_with_a_wrong_tail_gives_the_unfiltered_spectrum(beta, u, noise):
    solver = LatticeSolver(beta, SPINS)
    solver.solve(h_int=make_hubbard_interaction(u), lattice=Bethe(), mu=u / 2)
    g_l = solver.G_l["up"]
    g_l.data[:] += noise * np.random.default_rng(0).normal(size=g_l.data.shape)
    green = solver.G_iw["up"].copy()
    green.set_from_legendre(g_l)
    result = Continuation().run(gf.triqs.inverse(solver.G0_iw["up"]) - gf.triqs.inverse(green))
    assert result.sum_rule == pytest.approx(u * u / 4, rel=0.05)
    found = result.spectral_function(Bethe(), u / 2)
    expected = Continuation().run(solver).spectral_function(w=found.w)["up"]
    assert trapezoid(abs(found.A - expected.A), found.w) < 0.2


def test_correlated_noise_widens_the_band():
    case = Case.load_nrg("nrg_U3.5_b30")
    coverage = []
    for seed in range(12):
        values = NOISE_KINDS["correlated"](case, 2e-3, np.random.default_rng(seed))
        result = Continuation().run((case.w_n, values), moments=case.moments)
        coverage.append(case.compute_coverage(result))
    assert np.mean(coverage) > 0.6  # with independent errors it is 0.43


def test_very_noisy_data_without_moments_draw_a_warning():
    with pytest.warns(AccuracyWarning, match="too noisy"):
        Continuation().run((CASE.w_n, CASE.measure_sigma(1e-2)[0]))


def test_error_that_hides_the_signal_draws_a_warning():
    with pytest.warns(AccuracyWarning, match="hides the frequency dependence"):
        Continuation().run((CASE.w_n, NOISY), 30.0)


@pytest.fixture(scope="module")
def srvo3():
    """The members of a solver after a real CTHYB run with six equivalent spin-orbitals."""
    file = np.load(DATA_DIRECTORY / "srvo3_cthyb.npz")
    blocks = file["blocks"].tolist()
    members = {
        name: gf.triqs.BlockGf(
            name_list=blocks, block_list=[make_gf(row, float(file["beta"])) for row in file[name]]
        )
        for name in ("Sigma_iw", "Sigma_iw_raw", "G_iw", "G0_iw")
    }
    h_int = h_int_kanamori(["up", "down"], 3, *U_matrix_kanamori(3, 4, 0.65), 0.65, off_diag=False)
    return SimpleNamespace(
        **members,
        Sigma_moments=dict(zip(blocks, file["moments"].reshape(6, -1, 1, 1), strict=True)),
        last_solve_parameters={"h_int": h_int, "measure_density_matrix": True},
        method_used="cthyb",
    )


@pytest.mark.filterwarnings("ignore:The data are too noisy")
@pytest.mark.parametrize("member", [None, "Sigma_iw", "Sigma_iw_raw"])
def test_real_cthyb_run_gives_z_in_every_block(srvo3, member):
    result = Continuation().run(getattr(srvo3, member) if member else srvo3)
    weights = np.ravel(list(result.Z.values()))
    assert weights == pytest.approx(0.58, abs=0.05)
    assert (np.ptp(weights) == 0) == (member is None)  # only the solver shows the equivalence


def test_only_equivalent_elements_are_averaged_and_their_error_falls():
    rng = np.random.default_rng(0)
    sigma = {block: draw_complex_noise(rng, (8, 2, 2)) for block in ("up", "down")}
    error = dict.fromkeys(sigma, np.ones((8, 2)))
    groups = [[("up", 0), ("down", 0)], [("up", 1)], [("down", 1)]]
    averaged = average_equivalent(MatsubaraData(5.0, sigma, error=error, equivalent=groups))
    expected = sigma["down"].copy()
    expected[:, 0, 0] = (sigma["up"][:, 0, 0] + sigma["down"][:, 0, 0]) / 2
    assert averaged.sigma["down"] == pytest.approx(expected)
    assert averaged.error["down"][0] == pytest.approx(np.array([[0.5**0.5, 1], [1, 1]]))
