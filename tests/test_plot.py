from unittest.mock import Mock

import numpy as np
import pytest

from solver_cases import SPINS, make_hubbard_interaction
from triqs_mldmft import Continuation, LatticeSolver, MultiBand, Square, plot
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError
from triqs_mldmft.numerics.matsubara import compute_frequencies

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
Figure = pytest.importorskip("matplotlib.figure").Figure


@pytest.fixture(scope="module")
def solver():
    solver = LatticeSolver(20, SPINS)
    solver.solve(h_int=make_hubbard_interaction(), lattice=Square(0.25), mu=0.6)
    return solver


def test_each_plot_shows_its_data_on_the_given_axes(solver):
    result = Continuation().run(solver)
    axes = Figure().subplots(6)
    assert plot.matsubara(solver.Sigma_iw, axes[0]) is axes[0]
    assert len(axes[0].lines) == 2
    assert axes[0].lines[0].get_ydata()[0] == solver.Sigma_iw["up"](0).item().imag
    plot.real_axis(result.Sigma_w, axes[1], band=result.Sigma_w_band)
    assert np.array_equal(axes[1].lines[1].get_ydata(), result.Sigma_w["up"].data.real.ravel())
    spectra = result.spectral_function()
    plot.spectral_function(spectra, axes[2])
    assert np.array_equal(axes[2].lines[0].get_ydata(), spectra["up"].A)
    plot.momentum_resolved(result, [("G", (0, 0)), ("X", (np.pi, 0))], axes[3], n_k=5)
    assert axes[3].collections[0].get_array().shape == (2001, 5)
    assert plot.convergence([1, 0.1], axes[4]).get_yscale() == "log"
    plot.phase_diagram([0.01, 0.02], [2.3, 2.3], [2.5, 2.4], axes[5])
    assert axes[5].lines[1].get_xdata()[0] == 2.5
    axes[0].figure.draw_without_rendering()
    with pytest.raises(InputError, match="use plot.real_axis"):
        plot.matsubara(result.Sigma_w)


def test_free_bands_have_their_peaks_on_the_bare_bands():
    hoppings = np.diag([-0.25, -0.1])
    chains = MultiBand([[0], [1], [-1]], [np.diag([0, 0.9]), hoppings, hoppings])
    w_n = compute_frequencies(20, 50)
    sigma = np.full((len(w_n), 1, 1), 0.4) * np.eye(2)
    blocks = {"up": sigma, "down": sigma}
    result = Continuation().run((w_n, blocks), mesh=(-2, 2, 401), lattice=chains, mu=0.6)
    path = [("G", (0,)), ("X", (np.pi,))]
    for orbital, level in enumerate([0, 0.9]):
        ax = plot.momentum_resolved(result, path, Figure().subplots(), n_k=7, orbital=orbital)
        expected = level - 0.2 + 2 * hoppings[orbital, orbital] * np.cos(np.linspace(0, np.pi, 7))
        peaks = result.w[ax.collections[0].get_array().argmax(axis=0)]
        assert peaks == pytest.approx(expected, abs=0.006)
        assert ax.lines[orbital].get_ydata() == pytest.approx(expected, abs=0.002)
    ax = plot.spectral_function(result.spectral_function(), Figure().subplots())
    assert [line.get_label() for line in ax.lines] == ["total", "up 0", "up 1"]
    total, *orbitals = (line.get_ydata() for line in ax.lines)
    assert total == pytest.approx(sum(orbitals))


def test_block_names_stay_text(solver):
    data = solver.G_iw["up"].data
    ax = plot.matsubara(gf.make_block_gf(solver.G_iw.mesh, {r"$\nonsense$": data, "b": 2 * data}))
    ax.figure.draw_without_rendering()
    assert len(ax.get_legend().texts) == 4


def test_triqs_oplot_accepts_our_functions(solver):
    from triqs.plot.mpl_interface import oplot, plt

    plt.figure()
    for function in (
        solver.G_iw,
        solver.G_tau["up"],
        solver.G_l["up"],
        Continuation().run(solver).Sigma_w["up"],
    ):
        oplot(function)
    assert len(plt.gca().lines) >= 8


@pytest.mark.parametrize("orbital", [0, 1])
def test_one_orbital_is_drawn_from_blocks_of_single_orbitals(orbital):
    weights = {"up_0": 1.0, "up_1": 5.0, "down_0": 3.0, "down_1": 7.0}
    maps = {name: np.full((4, 3, 1), weight) for name, weight in weights.items()}
    result = Mock(w=np.arange(3.0), **{"momentum_resolved.return_value": maps})
    path = [("G", (0, 0)), ("X", (1, 0))]
    axes = plot.momentum_resolved(result, path, n_k=4, orbital=orbital, bare_bands=False)
    assert np.unique(axes.collections[0].get_array()).tolist() == [[2.0, 6.0][orbital]]
