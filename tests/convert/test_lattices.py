import numpy as np
import pytest
from triqs.dos import DOS
from triqs.lattice.tight_binding import TBLattice

from triqs_mldmft.convert import gf
from triqs_mldmft.convert.lattices import convert_lattice, convert_one_band_lattice
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.lattice import Bethe, Square

Z = np.array([0.2 + 0.05j, 3j])


def make_triqs_square(n_orbitals):
    return TBLattice(
        units=[(1, 0, 0), (0, 1, 0)],
        hoppings={step: -0.25 * np.eye(n_orbitals) for step in [(1, 0), (-1, 0), (0, 1), (0, -1)]},
        orbital_positions=[(0, 0, 0)] * n_orbitals,
        orbital_names=[str(i) for i in range(n_orbitals)],
    )


def test_triqs_tight_binding_matches_closed_formula():
    lattice = make_triqs_square(1)
    for form in (lattice, lattice.tb):
        np.testing.assert_allclose(convert_lattice(form)(Z), Square(0.25)(Z), rtol=1e-7)
    with pytest.raises(UnsupportedError, match="2 orbitals"):
        convert_one_band_lattice(make_triqs_square(2))


def test_all_forms_of_semicircle_agree():
    energies = -np.cos(np.linspace(0, np.pi, 1000))
    values = np.sqrt(1 - energies**2)
    forms = [
        (energies, values),
        np.c_[energies, values],
        DOS(energies, values),
        lambda z: Bethe()(z),
    ]
    for form in forms:
        np.testing.assert_allclose(convert_lattice(form)(Z), Bethe()(Z), rtol=1e-5)


def test_invalid_lattice_argument_raises():
    g = gf.make_block_gf(gf.make_matsubara_mesh(10, 4), {"up": np.zeros((8, 1, 1))})
    for argument, message in [
        (g, "mesh"),
        (g["up"], "mesh"),
        (Bethe, "instance"),
        ("bethe", "must be Bethe"),
    ]:
        with pytest.raises(InputError, match=message):
            convert_lattice(argument)
