"""Transforms to Matsubara frequencies, against functions with known poles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft.convert import gf, measured
from triqs_mldmft.numerics.matsubara import compute_frequencies

BETA = 10.0
RESIDUE = np.array([[0.6, 0.3j], [-0.3j, 0.4]])


def make_pole_in_time(energy, n_tau):
    tau = np.linspace(0, BETA, n_tau)[:, None, None]
    values = -RESIDUE * np.exp(-energy * tau) / (1 + np.exp(-energy * BETA))
    return gf.triqs.Gf(mesh=gf.make_time_mesh(BETA, n_tau), data=values)


def compute_pole(energy, n_iw):
    return RESIDUE / (1j * compute_frequencies(BETA, n_iw)[:, None, None] - energy)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.integers(200, 2000))
def test_transform_of_a_pole_in_time_is_accurate_on_coarse_meshes(energy, n_tau):
    g_iw = measured.transform_tau_to_iw(make_pole_in_time(energy, n_tau))
    assert g_iw == pytest.approx(compute_pole(energy, len(g_iw)), abs=1e-6)


def test_white_noise_in_time_is_not_amplified():
    g_tau = make_pole_in_time(0.5, 10001)
    g_tau.data[:] += 0.05 * np.random.default_rng(0).normal(size=g_tau.data.shape)
    g_iw = measured.transform_tau_to_iw(g_tau)
    noise = np.sqrt(np.mean(np.abs(g_iw - compute_pole(0.5, len(g_iw))) ** 2))
    assert noise == pytest.approx(0.05 * BETA / 100, rel=0.05)


@pytest.mark.parametrize("form", ["frequency", "coefficients", "time"])
def test_every_dlr_form_gives_the_same_values(form):
    mesh = gf.triqs.MeshDLRImFreq(beta=BETA, statistic="Fermion", w_max=8.0, eps=1e-10)
    iw = np.array([complex(point.value) for point in mesh])[:, None, None]
    constant = 5 * RESIDUE if form == "frequency" else 0  # only that form can contain one
    g = gf.triqs.Gf(mesh=mesh, data=constant + RESIDUE / (iw - 2))
    if form != "frequency":
        g = gf.triqs.make_gf_dlr(g)
    if form == "time":
        g = gf.triqs.make_gf_dlr_imtime(g)
    g_iw = measured.transform_dlr_to_iw(g)
    assert g_iw == pytest.approx(constant + compute_pole(2, len(g_iw)), abs=1e-7)
