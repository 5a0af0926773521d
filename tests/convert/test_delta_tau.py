"""The transform of Delta_tau on a coarse time mesh, against the exact pole sum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft.convert.delta_tau import transform_delta_tau
from triqs_mldmft.errors import InputError
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.poles import Poles

BETA = 100.0
TAU = np.linspace(0, BETA, 1001)
IW = 1j * compute_frequencies(BETA, 100)


def transform_bath(bath, noise=0.0):
    values_tau = bath.tau(BETA, TAU) + noise + 0j
    return transform_delta_tau(values_tau, BETA, len(IW), "Delta_tau")


@settings(derandomize=True, deadline=None, max_examples=10)
@given(energy=st.floats(2, 30), sign=st.sampled_from([-1, 1]), angle=st.floats(0, 3))
def test_level_that_decays_within_a_few_time_steps_is_transformed_accurately(energy, sign, angle):
    amplitudes = np.array([[0.3, 0.1, np.sqrt(energy)], [-0.2, 0.3j, np.exp(1j * angle)]])
    bath = Poles(np.zeros((2, 2)), np.array([-0.5, 0.2, sign * energy]), amplitudes)
    assert np.abs(transform_bath(bath) - bath(IW)).max() < 1e-4  # the plain error is up to 0.6


def test_level_that_decays_within_one_time_step_is_refused():
    with pytest.raises(InputError, match="Increase n_tau = 1001"):
        transform_bath(Poles.scalar(0, [0.2, 200], [0.1, 100]))


def test_monte_carlo_noise_is_not_taken_for_an_unresolved_level():
    bath = Poles.scalar(0, [-1, 0.1, 1], [0.1, 0.05, 0.1])
    noise = 0.02 * np.random.default_rng(0).normal(size=(len(TAU), 1, 1))
    transformed_noise = 0.02 * BETA / np.sqrt(len(TAU))
    assert np.abs(transform_bath(bath, noise) - bath(IW)).max() < 4 * transformed_noise
