"""The NRG behind most training spectra, against NRG Ljubljana and against TRIQS's atom_diag."""

import numpy as np
import pytest

from solver_cases import AtomDiagReference, make_hubbard_interaction
from spectral_cases import Case
from triqs_mldmft import Bethe
from triqs_mldmft.continuation.grid import FINE_GRID
from triqs_mldmft.continuation.training import nrg
from triqs_mldmft.numerics.matsubara import compute_frequencies


@pytest.mark.parametrize("name", ["nrg_U2_b50", "nrg_U3_n0.9_b50", "nrg_U3.5_b30", "nrg_U2_b10"])
def test_bethe_self_energy_matches_an_independent_nrg(name):
    case = Case.load_nrg(name)
    z = FINE_GRID.nodes + 1e-4j
    sigma = case.sigma_inf + case.dynamic(z)
    bath = -Bethe()(z + case.mu - sigma).imag / (4 * np.pi) * FINE_GRID.widths
    twists = (np.arange(4) + 0.5) / 4
    chains = [nrg.make_wilson_chain(FINE_GRID, bath, twist, 1 / case.beta) for twist in twists]
    hartree, weights = nrg.solve_impurity(
        nrg.LocalModel(case.u), -case.mu, chains, 1 / case.beta, FINE_GRID, 0.3
    )
    assert (hartree, weights.sum()) == pytest.approx(case.moments, rel=0.02)
    dynamic = FINE_GRID.compute_kernel(1j * case.w_n[:100]) @ weights
    expected = case.sigma_iw[:100] - case.sigma_inf
    assert np.abs(dynamic - expected).max() < 0.06 * np.abs(expected).max()


def test_short_chain_matches_exact_diagonalisation():
    beta = 8
    level = -0.7
    levels = np.array([0.2, -0.3])
    hoppings = np.array([0.5, 0.4])
    energies, vectors = np.linalg.eigh([[levels[0], hoppings[1]], [hoppings[1], levels[1]]])
    sites = list(zip(energies, hoppings[0] * vectors[0], strict=True))
    flavours = {("up", 0): level, ("down", 0): level}
    reference = AtomDiagReference(beta, make_hubbard_interaction(2.0), flavours, sites)
    iw = 1j * compute_frequencies(beta, 20)
    delta = sum(hopping**2 / (iw - energy) for energy, hopping in sites)
    expected = iw - level - delta - 1 / reference.compute_green("iw", 20)["up"][20:, 0, 0]
    hartree, weights = nrg.solve_impurity(
        nrg.LocalModel(2.0), level, [(levels, hoppings)], 1 / beta, FINE_GRID, 0.03
    )
    assert hartree + FINE_GRID.compute_kernel(iw) @ weights == pytest.approx(expected, rel=5e-3)
