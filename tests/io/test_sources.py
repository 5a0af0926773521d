"""Green's functions and arrays as the input of a continuation."""

import numpy as np
import pytest

from archive_cases import BETA, IW, compute_sigma, make_sigma
from triqs_mldmft import Continuation
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.io.inputs import read_sources


def test_sigma_on_a_dlr_mesh_keeps_its_hartree_term(tmp_path):
    mesh = gf.triqs.MeshDLRImFreq(beta=BETA, statistic="Fermion", w_max=10.0, eps=1e-10)
    sigma = gf.triqs.Gf(mesh=mesh, target_shape=[1, 1])
    sigma.data[:, 0, 0] = compute_sigma([complex(point.value) for point in mesh], 7.0, 2.0)
    write_entries(tmp_path / "run.h5", {"Sigma_iw": sigma})
    for source in sigma, tmp_path / "run.h5":
        values = read_sources(source)[0].sigma[""][: len(IW)].ravel()
        assert values == pytest.approx(compute_sigma(IW, 7.0, 2.0), abs=1e-7)
    assert Continuation().run(sigma).hartree == pytest.approx(7, abs=1e-3)


def test_arrays_by_flavour_give_one_block_each():
    order = np.random.default_rng(0).permutation(len(IW))
    flavours = {"a": compute_sigma(IW[order], 1.0), "b": compute_sigma(IW[order], 21.5)}
    moments = {"a": (None, None), "b": (21.5, None)}
    result = Continuation().run((IW[order].imag, flavours), moments=moments)
    assert [result.hartree["a"], result.hartree["b"]] == pytest.approx([1, 21.5], abs=2e-3)
    assert result.Sigma_w["b"].target_shape == ()


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_extreme_energy_units_within_the_limits_work(unit):
    result = Continuation().run((unit * IW.imag, unit * compute_sigma(IW)))
    expected = Continuation().run((IW.imag, compute_sigma(IW)))
    assert result.sigma(unit * (1 + 0.5j)) / unit == pytest.approx(
        expected.sigma(1 + 0.5j), rel=1e-3
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((IW.imag * 1e300, compute_sigma(IW)), {}, r"beta = 2e-299, outside the range 1e-30"),
        ((IW.imag, 1e300 * compute_sigma(IW)), {}, r"magnitude .*e\+300, and the limit is 1e\+30"),
        (make_sigma(), {"U": 1e300}, r"U must .* at most 1e\+30, got 1e\+300"),
        ((IW.imag[1:], compute_sigma(IW)[1:]), {}, "every fermionic frequency"),
        ((IW.imag, compute_sigma(IW)[1:]), {}, r"shape \(200,\) and Sigma \(199,\)"),
        (make_sigma(), {"key": "Sigma"}, "omit key"),
        (make_sigma(), {"error": {"up": 1e-4}}, "blocks"),
        (make_sigma(), {"error": -1.0}, "negative"),
        ([], {}, "Cannot continue a list"),
    ],
)
def test_invalid_input_names_the_value_and_the_limit(source, options, message):
    with pytest.raises(InputError, match=message):
        Continuation().run(source, **options)


def test_too_many_frequencies_are_refused():
    w_n = np.arange(1.0, 4e6, 2)
    with pytest.raises(InputError, match="2000000 positive frequencies, and the limit is 1000000"):
        Continuation().run((w_n, 1 / (1j * w_n)))
