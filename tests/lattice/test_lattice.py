import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gamma

from triqs_mldmft.errors import InputError
from triqs_mldmft.lattice import (
    Bethe,
    Cubic,
    DensityOfStates,
    FunctionLattice,
    Square,
    TightBinding,
)


def make_hypercubic_tight_binding(dimension, t, t_prime):
    steps = np.indices((3,) * dimension).reshape(dimension, -1).T - 1
    return TightBinding(steps, np.array([0, -t, -t_prime, 0])[np.abs(steps).sum(1)])


LATTICES = [
    Bethe(2.0),
    Square(1, -0.3),
    Square(0.5, 0.5),
    Cubic(1, 0),
    Cubic(0.2, -0.06),
    Cubic(1, 0.25),
    DensityOfStates([-1, 0, 0.5, 3], [0.3, 1, 0, 0.2]),
    make_hypercubic_tight_binding(2, 1, 0.2),
    FunctionLattice(lambda z: 0.5 / (z - 7) + 0.5 / (z - 5)),
]


@pytest.mark.parametrize("lattice", LATTICES, ids=lambda lattice: type(lattice).__name__)
def test_moments_causality_and_reflection(lattice):
    z = lattice.mean + 300j * lattice.D
    assert (z - lattice.mean - 1 / lattice(z)) * (z - lattice.mean) == pytest.approx(
        lattice.D**2 / 4, rel=5e-3
    )
    assert 1e200j * lattice(1e200j) == pytest.approx(1, rel=1e-12)
    z = lattice.mean + lattice.D * (
        np.linspace(-3.01, 3, 41) + 1j * np.array([1e-9, 1e-3, 0.1, 3])[:, None]
    )
    assert (lattice(z).imag < 0).all()
    np.testing.assert_array_equal(lattice(z.conj()), lattice(z).conj())


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.sampled_from([Square, Cubic]), st.floats(-1, 1), st.floats(-12, 12), st.floats(0.4, 30))
def test_closed_formula_matches_k_sum(lattice_class, t_prime, x, y):
    lattice = lattice_class(1.0, t_prime)
    dimension = lattice.dimension
    k = (np.indices((90,) * dimension).reshape(dimension, -1).T + 0.5) * np.pi / 90
    z = x + 1j * y * lattice.D / 3
    assert lattice(z) == pytest.approx(np.mean(1 / (z - lattice.compute_dispersion(k))), rel=1e-9)


def test_cubic_band_edge_is_watsons_integral():
    watson = 6**0.5 / (32 * np.pi**3) * gamma(np.array([1, 5, 7, 11]) / 24).prod()
    assert Cubic(1)(6.0) == pytest.approx(watson / 6, rel=1e-7)


@pytest.mark.parametrize("t_prime", [0, -0.25, -0.3])
def test_cubic_density_of_states_reproduces_green_function(t_prime):
    lattice = Cubic.with_bandwidth(2, t_prime)
    assert np.ptp(lattice.band) == pytest.approx(2)
    energies = np.mean(lattice.band) + np.cos(np.linspace(0, np.pi, 1500))
    z = np.array([0.1 + 0.02j, -0.5 + 0.1j, 2j])
    table = DensityOfStates(energies, -lattice(energies).imag)
    np.testing.assert_allclose(table(z), lattice(z), rtol=2e-2 if t_prime == -0.25 else 5e-4)


def test_flat_band_is_a_logarithm_at_every_distance():
    z = 0.3 + 1j * np.geomspace(1e-8, 1e3, 60)
    np.testing.assert_allclose(DensityOfStates([1, -1], [5, 5])(z), np.arctanh(1 / z), rtol=1e-10)


@pytest.mark.parametrize(("exact", "on_axis"), [(Square(1, -0.2), 1e-3), (Cubic(1, -0.1), 1e-2)])
def test_tight_binding_matches_the_closed_forms(exact, on_axis):
    lattice = make_hypercubic_tight_binding(exact.dimension, exact.t, exact.t_prime)
    x = exact.D * np.linspace(-1.51, 1.5, 31)
    np.testing.assert_allclose(lattice(x + 0.03j * exact.D), exact(x + 0.03j * exact.D), rtol=1e-5)
    assert np.median(np.abs(lattice(x) / exact(x) - 1)) < on_axis


def test_tight_binding_with_complex_hoppings():
    chain = TightBinding([[1, 0], [-1, 0], [0, 0]], [1j, -1j, 0.5])
    z = np.array([0.7 + 0.01j, 3 + 1j])
    np.testing.assert_allclose(chain(z), 1 / (np.sqrt(z - 2.5) * np.sqrt(z + 1.5)), rtol=1e-6)


def test_tight_binding_drops_only_negligible_long_hoppings():
    displacements = np.arange(-60, 61)[:, None]
    hoppings = -1.0 * (np.abs(displacements[:, 0]) == 1)
    z = np.array([0.7 + 0.01j, 3 + 1j])
    expected = 1 / (np.sqrt(z - 2) * np.sqrt(z + 2))
    np.testing.assert_allclose(TightBinding(displacements, hoppings)(z), expected, rtol=1e-6)
    hoppings[[0, -1]] = 0.01
    with pytest.raises(InputError, match="spans 60 cells, and the limit is 40"):
        TightBinding(displacements, hoppings)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
@pytest.mark.parametrize("shift", [0, 30])
def test_function_lattice_finds_mean_and_width(unit, shift):
    exact = Cubic(unit, -0.3 * unit)
    lattice = FunctionLattice(lambda z: exact(z - shift * unit))
    assert (lattice.mean / unit, lattice.D / exact.D) == pytest.approx((shift, 1), abs=1e-7)


@pytest.mark.parametrize(
    ("make_lattice", "message"),
    [
        (lambda: Bethe(-1), "positive"),
        (lambda: Square(0, 0), "not both zero"),
        (lambda: Cubic(np.nan), "finite"),
        (lambda: DensityOfStates([0, 1], [1]), "equal length"),
        (lambda: DensityOfStates([0, 1, 1], [1, 1, 1]), "twice"),
        (lambda: DensityOfStates([0, 1], [1, -1]), "positive"),
        (lambda: DensityOfStates([0, 1], [1, np.nan]), "finite"),
        (lambda: TightBinding([[1]], [1]), "hermitian"),
        (lambda: FunctionLattice(lambda z: 2 * Bethe()(z)), "normalisation"),
        (lambda: FunctionLattice(lambda z: 1.0), "shape"),
        (lambda: FunctionLattice(lambda z: 1 / z), "zero width"),
    ],
)
def test_invalid_lattice_raises(make_lattice, message):
    with pytest.raises(InputError, match=message):
        make_lattice()
