"""``kind="green"`` from each kind of source, and matrix-valued results."""

import numpy as np
import pytest
from h5 import HDFArchive
from scipy.integrate import trapezoid

from archive_cases import BETA, IW, compute_sigma, make_function, make_sigma
from solver_cases import compute_max_difference, make_bethe_solver, make_hubbard_interaction
from triqs_mldmft import Bethe, Continuation
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import AccuracyWarning, InputError
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.io.layouts import read_archive

#: Points near the Matsubara frequencies. tests/continuation tests the accuracy on the real axis.
POINTS = np.array([0.3j, 0.6j, 0.2 + 1j, -0.5 + 2j])


def compute_green(z):
    return Bethe()(np.asarray(z) + 0.3)


def make_green(axis):
    """The shifted semicircle on the mesh of `axis`."""
    g_iw = make_function({"up": compute_green(IW[0] * np.arange(1, 2000, 2))})
    if axis == "iw":
        return g_iw
    g_tau = gf.triqs.make_gf_from_fourier(g_iw["up"], 2001)
    if axis == "tau":
        return gf.make_block_gf(g_tau.mesh, {"up": g_tau.data})
    g_l = gf.make_block_gf(gf.make_legendre_mesh(BETA, 40), {"up": np.zeros((40, 1, 1))})
    g_l["up"].set_from_imfreq(g_iw["up"])
    return g_l


@pytest.mark.parametrize("axis", ["iw", "tau", "legendre"])
def test_green_on_each_axis_gives_the_semicircle(axis):
    result = Continuation().run(make_green(axis), kind="green")
    assert result.green(POINTS)["up"].ravel() == pytest.approx(compute_green(POINTS), abs=2e-3)
    spectrum = result.spectral_function()["up"]
    assert np.array_equal(spectrum.A, -result.G_w["up"].data[:, 0, 0].imag / np.pi)
    assert trapezoid(spectrum.A, spectrum.w) == pytest.approx(1, abs=0.01)
    lower, upper = result.G_w_band
    assert (lower["up"].data.imag <= upper["up"].data.imag).all()


def test_green_from_arrays_and_from_a_solver():
    result = Continuation().run((IW.imag, compute_green(IW)), kind="green")
    assert result.green(POINTS).ravel() == pytest.approx(compute_green(POINTS), abs=2e-3)
    solver = make_bethe_solver(mu=0.7, n_iw=200)
    solver.solve(h_int=make_hubbard_interaction())
    spectrum = Continuation().run(solver, kind="green").spectral_function()["up"]
    density = trapezoid(spectrum.A * (1 - np.tanh(5 * spectrum.w)) / 2, spectrum.w)
    assert density == pytest.approx(solver.G_iw["up"].density().real.item(), abs=3e-3)


@pytest.mark.parametrize(
    ("keys", "expected_index", "output_key"),
    [
        (["G_iw-9", "G_iw-10", "G_tau-10"], 2, "dmft_output/G_w"),
        (["dmft_output/G-3", "dmft_output/G_iw", "dmft_output/G0-3"], 1, "dmft_output/G_w"),
        (
            [
                f"DMFT_results/last_iter/{name}_0"
                for name in ("Gimp_time", "G_time_orig", "Gimp_freq")
            ],
            0,
            "DMFT_results/last_iter/Gimp_Refreq_0",
        ),
    ],
)
def test_archive_gives_the_last_measurement_of_green(tmp_path, keys, expected_index, output_key):
    entries = {key: make_green("tau" if "tau" in key or "time" in key else "iw") for key in keys}
    write_entries(tmp_path / "run.h5", entries | {"Sigma": make_sigma()})
    (source,) = read_archive(tmp_path / "run.h5", kind="green")
    assert (source.key, source.output_key) == (keys[expected_index], output_key)
    assert source.values["up"][:50].ravel() == pytest.approx(compute_green(IW[:50]), abs=1e-5)


def test_green_result_can_be_stored_and_written(tmp_path):
    result = Continuation().run(make_green("iw"), kind="green")
    write_entries(tmp_path / "run.h5", {"result": result})
    assert result.write(tmp_path / "run.h5") == "dmft_output/G_w"
    with HDFArchive(str(tmp_path / "run.h5"), "r") as archive:
        assert compute_max_difference(archive["dmft_output/G_w"], result.G_w) == 0
        assert np.array_equal(archive["result"].green(POINTS)["up"], result.green(POINTS)["up"])


def test_members_of_the_other_kind_name_the_kind():
    green = Continuation().run(make_green("iw"), kind="green")
    for member in "Sigma_w", "Z", "hartree":
        with pytest.raises(InputError, match=f"{member} requires .* kind='self_energy'"):
            getattr(green, member)
    with pytest.raises(InputError, match="kind='self_energy'"):
        green.spectral_function(Bethe(), 0.0)
    with pytest.raises(InputError, match="kind='green'"):
        Continuation().run(make_sigma()).green(POINTS)
    with pytest.raises(InputError, match='require kind="green"'):
        Continuation().run(make_green("tau"))
    with pytest.raises(InputError, match="kind must be one of"):
        Continuation().run(make_sigma(), kind="G")


def test_green_without_kind_draws_a_warning():
    solver = make_bethe_solver(mu=0.7, n_iw=200)
    solver.solve(h_int=make_hubbard_interaction())
    with pytest.warns(AccuracyWarning, match='kind="green"'):
        Continuation().run(solver.G_iw)
    assert Continuation().run(solver.G_iw, kind="self_energy").sum_rule["up"] == pytest.approx(
        1, rel=0.02
    )


def test_matrix_without_a_common_eigenbasis_is_kept_whole_in_an_archive(tmp_path):
    def compute_matrix(z):
        vector = np.array([0.6, 0.8j])
        first = compute_sigma(z, 0.0)[:, None, None] * np.diag([1.0, 0.3])
        return (
            np.diag([1.0, 2.0])
            + first
            + compute_green(z)[:, None, None] * np.outer(vector, vector.conj())
        )

    result = Continuation().run(make_function({"up": compute_matrix(IW)}))
    assert result.sigma(POINTS)["up"] == pytest.approx(compute_matrix(POINTS), abs=5e-3)
    values = result.Sigma_w["up"].data
    assert np.linalg.eigvalsh((values - values.conj().swapaxes(1, 2)) / 2j).max() < 1e-10
    write_entries(tmp_path / "run.h5", {"result": result})
    with HDFArchive(str(tmp_path / "run.h5"), "r") as archive:
        assert np.array_equal(archive["result"].sigma(POINTS)["up"], result.sigma(POINTS)["up"])


def test_default_mesh_is_widened_for_a_lattice_that_is_given_later():
    """A phonon-like self-energy is much narrower than the band."""
    sigma = make_function({"up": 0.1 * compute_sigma(10 * IW, 0.0)})
    spectrum = Continuation().run(sigma).spectral_function(Bethe(3.0), 0.0)["up"]
    assert trapezoid(spectrum.A, spectrum.w) == pytest.approx(1, abs=0.02)
    fixed = Continuation().run(sigma, mesh=(-1, 1, 101))
    assert fixed.local_green(Bethe(3.0), 0.0).mesh == fixed.mesh
