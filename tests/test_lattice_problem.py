"""The limits of a lattice problem, and the density of its local Green's function."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit

from triqs_mldmft import Bethe, LatticeProblem
from triqs_mldmft.errors import InputError
from triqs_mldmft.lattice import FunctionLattice
from triqs_mldmft.poles import Poles


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mu": None}, "exactly one"),
        ({"density": 1}, "exactly one"),
        ({"mu": np.nan}, "mu must be a finite"),
        ({"mu": None, "density": 2}, "density must be between 1e-07 and 1.9999999 .* got 2.0"),
        ({"beta": 1e-300}, "beta must be between 1e-06 and 100000 .* got 1e-300"),
        ({"beta": 1e300}, r"beta must be between .* got 1e\+300"),
        ({"u": 1e300}, r"U must be between -10000 and 10000 .* got 1e\+300"),
        ({"mu": -1e300}, r"mu must be between -10000 and 10000 .* got -1e\+300"),
        ({"n_iw": 2_000_000}, "n_iw must be between 13 and 200000 .* got 2000000"),
        ({"n_iw": 12}, "n_iw must be between 13"),
        ({"n_iw": 100.5}, "integer"),
        ({"lattice": "bethe"}, "lattice must be"),
    ],
)
def test_invalid_problem_names_value_and_limit(arguments, message):
    with pytest.raises(InputError, match=message):
        LatticeProblem(**{"lattice": Bethe(), "beta": 10, "u": 2, "mu": 1} | arguments)


@pytest.mark.parametrize(("beta", "mu"), [(0.01, 3), (40, -1.1), (300, -0.8), (300, 0.2)])
def test_lattice_density_matches_diagonalisation_at_each_band_energy(beta, mu):
    sigma = Poles.scalar(0.1, [-0.7, 1.5], [0.1, 0.4])

    def compute_integrand(angle):
        level = Poles.scalar(np.cos(angle) - mu, [], [])
        green = (level + sigma).resolvent()
        return (
            4
            / np.pi
            * np.sin(angle) ** 2
            * green.amplitudes[0] ** 2
            @ expit(-beta * green.energies)
        )

    expected = quad(compute_integrand, 0, np.pi, epsabs=1e-10, limit=200)[0]
    # This form of G loses its digits at large z.
    user_lattice = FunctionLattice(lambda z: 2 * (z - np.sqrt(z - 1) * np.sqrt(z + 1)))
    for lattice in Bethe(), user_lattice:
        problem = LatticeProblem(lattice, beta, 1, mu=mu, n_iw=10 + int(beta / 2))
        g_iw = problem.compute_local_green(mu, sigma(problem.iw)[:, 0, 0])
        for known in None, g_iw:
            density = problem.compute_lattice_density(mu, sigma, known)
            assert density == pytest.approx(expected, abs=2e-8)
