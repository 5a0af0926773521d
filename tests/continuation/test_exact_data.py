"""Data without noise determine the answer, whatever the network was trained on."""

import numpy as np
import pytest

from spectral_cases import Case, make_three_scales
from triqs_mldmft import Bethe, Continuation, Square
from triqs_mldmft.continuation.training.scoring import POINTS
from triqs_mldmft.numerics.matsubara import compute_frequencies


@pytest.mark.filterwarnings("ignore:.*kind=.green")
@pytest.mark.parametrize("kind", ["self_energy", "green"])
@pytest.mark.parametrize(("beta", "decimals"), [(30, 17), (100, 17), (50, 6)])
def test_semicircle_has_its_height(kind, beta, decimals):
    w_n = compute_frequencies(beta, 1025)
    result = Continuation().run((w_n, Bethe()(1j * w_n).round(decimals)), kind=kind)
    function = result.green if kind == "green" else result.sigma
    assert -function(0.0).imag.item() / np.pi == pytest.approx(2 / np.pi, rel=5e-3)


def test_van_hove_singularity_is_resolved():
    lattice = Square(0.25, 0.05)
    w_n = compute_frequencies(60, 1025)
    result = Continuation().run((w_n, lattice(1j * w_n)), kind="green")
    z = np.linspace(-1.5, 1.5, 61) + 0.05j
    assert result.green(z).ravel() == pytest.approx(lattice(z), rel=0.05)


@pytest.mark.parametrize("case", [Case.load_nrg("nrg_U2.4_b100"), make_three_scales(6, 0.7, 300)])
def test_continuum_gives_the_spectrum_and_z(case):
    result = Continuation().run((case.w_n, case.sigma_iw))
    assert case.compute_error(result.sigma(POINTS)) < 0.05
    assert result.Z.item() == pytest.approx(case.z, rel=0.01)


@pytest.mark.parametrize("error", [None, 1e-5])
def test_isolated_poles_keep_their_energies_and_weights(error):
    """As a Hubbard-I solver stores them."""
    w_n = compute_frequencies(50, 1025)
    energies = np.array([-1.7, 4.1, 6.4])
    weights = np.array([6, 0.5, 0.45])
    values = 5.6 + (1 / (1j * w_n[:, None] - energies)) @ weights
    result = Continuation().run((w_n, values), error)
    assert (result.hartree.item(), result.sum_rule.item()) == pytest.approx((5.6, 6.95), rel=1e-3)
    assert result.sigma(1j * w_n).ravel() == pytest.approx(values, rel=2e-3)
    (estimate,) = result.estimates[""]
    found = estimate.integrate_spectrum(energies + 0.25) - estimate.integrate_spectrum(
        energies - 0.25
    )
    assert found[0] == pytest.approx(weights, rel=0.01)
