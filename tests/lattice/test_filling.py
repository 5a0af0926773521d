import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from triqs_mldmft.lattice.filling import DENSITY_NODES, sum_density


@settings(derandomize=True, deadline=None)
@given(st.floats(-3, 8), st.sampled_from([-1, 1]), st.floats(0.01, 1000))
def test_density_of_one_level_is_fermi_function(exponent, sign, beta):
    energy = sign * 10**exponent / beta
    green = 1 / (1j * np.pi / beta * DENSITY_NODES - energy)
    assert sum_density(green, beta) == pytest.approx(2 * expit(-beta * energy), abs=1e-8)
