"""Adding a noisy Monte Carlo run to a database."""

import numpy as np
import pytest

from triqs_mldmft import Bethe, Database, LatticeProblem, Learned, add_run, solve_dmft
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.io.archive_writing import write_entries

MODEL = {"lattice": Bethe(), "U": 2, "mu": 0.6}


@pytest.fixture(scope="module")
def exact():
    return solve_dmft(LatticeProblem(Bethe(), 20, 2, mu=0.6), Learned())


def make_noisy_sigma(exact, spin_splitting=0.0):
    noisy_g_iw = exact.g_iw + 3e-4 * np.random.default_rng(0).normal(size=2050).view(complex)
    sigma_iw = (exact.sigma_iw + 1 / exact.g_iw - 1 / noisy_g_iw).reshape(-1, 1, 1)
    sigma_iw = gf.extend_to_negative_frequencies(sigma_iw)
    blocks = {"up": sigma_iw, "dn": sigma_iw + spin_splitting}
    return gf.make_block_gf(gf.make_matsubara_mesh(20, 1025), blocks)


def test_run_is_added_once(exact, tmp_path):
    write_entries(tmp_path / "run.h5", {"Sigma-3": make_noisy_sigma(exact)})
    for _ in range(2):
        add_run(tmp_path / "database.h5", tmp_path / "run.h5", **MODEL)
    (stored,) = Database(tmp_path / "database.h5")
    assert (stored.converged, stored.solution.method) == (True, "cthyb")
    assert stored.distance(exact) < 3e-3


def test_run_of_a_nearby_model_is_stored_as_not_converged(exact, tmp_path):
    add_run(tmp_path / "database.h5", make_noisy_sigma(exact), **MODEL | {"mu": 0.5})
    assert Database(tmp_path / "database.h5").summary()["not_converged"] == 1


def test_run_of_another_model_is_refused(exact, tmp_path):
    with pytest.raises(InputError, match="mu is U/2 at half filling"):
        add_run(tmp_path / "database.h5", make_noisy_sigma(exact), **MODEL | {"mu": -0.4})
    with pytest.raises(UnsupportedError, match="two spins of the run differ"):
        add_run(tmp_path / "database.h5", make_noisy_sigma(exact, spin_splitting=0.5), **MODEL)
    assert not list(tmp_path.iterdir())
