import numpy as np
import pytest

from triqs_mldmft.lattice import FunctionLattice, sampling


@pytest.mark.parametrize("name", ["PREDICTOR", "IMPURITY", "CONTINUATION"])
def test_random_lattices_have_unit_width_and_zero_mean(name):
    rng = np.random.default_rng(0)
    for _ in range(20):
        # The moments come from the values of G, not from the formulas that scaled the lattice.
        lattice = FunctionLattice(getattr(sampling, f"{name}_LATTICES").draw_lattice(rng))
        assert (lattice.mean, lattice.D) == pytest.approx((0, 1), abs=1e-5)
