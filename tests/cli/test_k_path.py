import numpy as np
import pytest

from triqs_mldmft import Cubic, Square, TightBinding
from triqs_mldmft.cli.k_path import parse_k_path
from triqs_mldmft.errors import InputError

CHAIN_ALONG_Z = TightBinding(np.array([[0, 0, 1], [0, 0, -1]]), np.array([-1.0, -1.0]))


@pytest.mark.parametrize(
    ("points", "lattice", "expected"),
    [
        (None, Cubic(), [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 1]]),
        (None, CHAIN_ALONG_Z, [[0, 0, 0], [0, 0, 1]]),
        (["M", "K=1/3,-0.25", "Y=0,0.5,0"], Square(), [[1, 1], [2 / 3, -0.5], [0, 1]]),
    ],
)
def test_corners_in_units_of_pi(points, lattice, expected):
    corners = [k for _, k in parse_k_path(points, lattice)]
    np.testing.assert_allclose(corners, np.pi * np.array(expected))


@pytest.mark.parametrize("point", ["R", "K", "K=1/3", "K=1/0,0", "K=nan,0", "K=0,0,1", "G"])
def test_invalid_point_is_refused(point):
    with pytest.raises(InputError, match="--k-path"):
        parse_k_path(["G", point], Square())


def test_label_is_not_parsed_as_formula():
    assert parse_k_path(["G", r"$\x$=0.5,0"], Square())[1][0] == r"\$\x\$"
