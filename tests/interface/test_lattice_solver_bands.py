"""LatticeSolver for several bands, against one-band solutions and exact relations."""

import numpy as np
import pytest
from h5 import HDFArchive
from scipy.special import expit
from triqs.atom_diag import trace_rho_op
from triqs.lattice.tight_binding import TBLattice
from triqs.operators import Operator, c, c_dag, n
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

from solver_cases import SPINS, compute_max_difference, make_hubbard_interaction
from triqs_mldmft import ED, Bethe, Cubic, LatticeSolver, MultiBand, Solver, Square
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError, UnsupportedError

TOLERANCE = 2e-3
STEPS = [(1, 0), (-1, 0), (0, 1), (0, -1)]
LEVEL = np.array([[0.1, 0.15 - 0.1j], [0.15 + 0.1j, -0.2]])


def make_blocks(orbital_count):
    return [("up", orbital_count), ("down", orbital_count)]


def make_square_bands(hoppings, level=None):
    size = len(hoppings)
    level = np.zeros((size, size)) if level is None else level
    return MultiBand([(0, 0), *STEPS], [level, *[-np.diag(hoppings)] * 4])


def make_triqs_lattice(hoppings, positions):
    return TBLattice(
        units=[(1, 0, 0), (0, 1, 0)],
        hoppings=hoppings,
        orbital_positions=positions,
        orbital_names=[str(index) for index in range(len(positions))],
    )


def make_intra_orbital_interaction(*values):
    return sum(u * n("up", a) * n("down", a) for a, u in enumerate(values))


def make_kanamori(orbital_count, u, j, off_diag=True):
    same_spin, opposite_spin = U_matrix_kanamori(orbital_count, u, j)
    return h_int_kanamori(["up", "down"], orbital_count, same_spin, opposite_spin, j, off_diag)


def solve_lattice(beta, blocks, method="auto", **keywords):
    solver = LatticeSolver(beta, blocks, n_iw=100, n_tau=1001, method=method)
    solver.solve(**keywords)
    return solver


def solve_one_band(beta, u, lattice, **filling):
    h_int = make_hubbard_interaction(u)
    return solve_lattice(beta, SPINS, ED(n_bath=5), h_int=h_int, lattice=lattice, **filling)


def get_values(function, block="up"):
    return gf.get_positive_frequencies(function[block])


def assert_green_matches(values, expected):
    assert np.abs(values - expected).max() < TOLERANCE * np.abs(expected).max()


def test_three_uncoupled_copies_give_one_band_result():
    lattice = make_triqs_lattice(dict.fromkeys(STEPS, -0.25 * np.eye(3)), [(0, 0, 0)] * 3)
    h_int = make_intra_orbital_interaction(1.5, 1.5, 1.5)
    solver = solve_lattice(6, make_blocks(3), h_int=h_int, lattice=lattice, density=2.4)
    expected = solve_one_band(6, 1.5, Square(0.25), density=0.8)
    assert solver.converged
    assert solver.error_estimate < TOLERANCE
    assert_green_matches(get_values(solver.G_iw), get_values(expected.G_iw) * np.eye(3))
    assert np.array_equal(solver.G_iw["up"].data, solver.G_iw["down"].data)
    assert solver.mu == pytest.approx(expected.mu, abs=2e-3)
    np.testing.assert_allclose(solver.Z, [expected.Z] * 3, atol=2e-3)
    assert solver.double_occupancy == pytest.approx([expected.double_occupancy] * 3, abs=5e-4)
    assert solver.kinetic_energy == pytest.approx(3 * expected.kinetic_energy, abs=2e-3)
    assert solver.interaction_energy == pytest.approx(3 * expected.interaction_energy, abs=2e-3)


def test_uncoupled_metal_and_insulator_at_fixed_mu():
    lattice = make_square_bands([0.25, 0.1], np.diag([0.4, -0.5]))
    h_int = make_intra_orbital_interaction(1, 2)
    solver = solve_lattice(10, make_blocks(2), h_int=h_int, lattice=lattice, mu=0.6)
    for index, (t, u, mu) in enumerate([(0.25, 1, 0.2), (0.1, 2, 1.1)]):
        expected = solve_one_band(10, u, Square(t), mu=mu)
        difference = get_values(solver.G_iw)[:, index, index] - get_values(expected.G_iw).ravel()
        assert np.abs(difference).max() < TOLERANCE * np.abs(get_values(solver.G_iw)).max()
        assert solver.double_occupancy[index] == pytest.approx(expected.double_occupancy, abs=5e-4)


def test_mott_insulator_has_mu_at_centre_of_atomic_gap():
    h_int = make_kanamori(2, 7, 0.5)
    lattice = make_square_bands([0.25, 0.25], np.eye(2))
    solver = solve_lattice(10, make_blocks(2), h_int=h_int, lattice=lattice, density=1)
    assert (solver.phase, solver.converged) == ("insulator", True)
    assert solver.mu == pytest.approx(1 + (7 - 3 * 0.5) / 2)
    assert solver.density == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("density", [0.01, 1.3])
def test_zero_interaction_gives_free_solution(density):
    lattice = make_square_bands([0.25, 0.15], LEVEL)
    solver = solve_lattice(8, make_blocks(2), h_int=Operator(), lattice=lattice, density=density)
    k = 2 * np.pi * (np.indices((50, 50)).reshape(2, -1).T + 0.5) / 50
    hamiltonians = LEVEL - 2 * np.multiply.outer(np.cos(k).sum(axis=1), np.diag([0.25, 0.15]))
    energies, vectors = np.linalg.eigh(hamiltonians)
    fermi = expit(8 * (solver.mu - energies))
    occupations = np.einsum("kan,kn,kbn->ab", vectors.conj(), fermi, vectors) / len(k)
    zeta = np.multiply.outer(solver.solution.problem.iw[:5] + solver.mu, np.eye(2))
    assert 2 * occupations.trace().real == pytest.approx(density, rel=2e-4)
    assert get_values(solver.G_iw)[:5] == pytest.approx(
        np.linalg.inv(zeta[:, None] - hamiltonians).mean(axis=1), abs=1e-5
    )
    np.testing.assert_allclose(solver.Z, [1, 1])
    assert solver.orbital_occupations["up"] == pytest.approx(occupations, abs=1e-6)
    assert solver.double_occupancy == pytest.approx(occupations.diagonal().real ** 2, abs=1e-5)
    assert solver.kinetic_energy == pytest.approx(2 * np.sum(fermi * energies) / len(k), abs=1e-5)
    assert solver.interaction_energy == pytest.approx(0, abs=1e-10)


@pytest.fixture(scope="module")
def bethe_solver():
    solver = LatticeSolver(6, make_blocks(2))
    h_int = make_kanamori(2, 2, 0.3) + 0.2 * (n("up", 1) + n("down", 1)) + 0.5
    progress = []
    solver.solve(h_int=h_int, lattice=Bethe(), density=1.4, progress=progress.append)
    return solver, h_int, progress


def test_impurity_in_bethe_bath_reproduces_solution(bethe_solver):
    solver, h_int, _ = bethe_solver
    impurity = Solver(6, make_blocks(2), method="ed", tolerance=5e-4)
    for spin, green in solver.G_iw:
        impurity.G0_iw[spin] << gf.triqs.inverse(gf.triqs.iOmega_n + solver.mu - green / 4)
        assert solver.Delta_iw[spin].data == pytest.approx(green.data / 4, abs=1e-9)
    impurity.solve(h_int=h_int)
    assert_green_matches(get_values(solver.G_iw), get_values(impurity.G_iw))

    def compute_average(operator):
        return trace_rho_op(impurity.density_matrix, operator, impurity.h_loc_diagonalization)

    assert solver.interaction_energy == pytest.approx(compute_average(h_int), abs=2e-3)
    expected = [compute_average(n("up", a) * n("down", a)) for a in range(2)]
    assert solver.double_occupancy == pytest.approx(expected, abs=5e-4)


def test_bethe_kinetic_energy_is_sum_of_squared_green_function(bethe_solver):
    solver = bethe_solver[0]
    green = get_values(solver.G_iw).diagonal(axis1=1, axis2=2)
    # The sum of 1 / (iw)^2 over all frequencies is -beta^2 / 4.
    total = 2 * np.sum(green**2 - solver.solution.problem.iw[:, None] ** -2).real - 2 * 6**2 / 4
    assert solver.kinetic_energy == pytest.approx(2 * 0.5**2 * total / 6, abs=1e-6)


def test_progress_is_reported_until_convergence(bethe_solver):
    progress = bethe_solver[2]
    assert [step.iteration for step in progress] == list(range(1, len(progress) + 1))
    assert progress[0].residual > 1e-2 > progress[-1].residual


def solve_with_one_site(blocks, h_int, lattice):
    return solve_lattice(5, blocks, ED(n_bath=1), h_int=h_int, lattice=lattice, density=1.2)


def test_result_is_covariant_under_rotation_of_orbitals():
    lattice = make_square_bands([0.25, 0.15], np.diag([0.1, -0.1]))
    rotation = np.array([[0.8, -0.6], [0.6, 0.8]])
    rotated = MultiBand(lattice.displacements, rotation @ lattice.hoppings @ rotation.T)
    expected = solve_with_one_site(make_blocks(2), make_kanamori(2, 2, 0.3), lattice)
    solver = solve_with_one_site(make_blocks(2), make_kanamori(2, 2, 0.3), rotated)
    assert_green_matches(get_values(solver.G_iw), rotation @ get_values(expected.G_iw) @ rotation.T)
    assert solver.kinetic_energy == pytest.approx(expected.kinetic_energy, abs=3e-4)
    assert solver.interaction_energy == pytest.approx(expected.interaction_energy, abs=3e-4)


@pytest.mark.parametrize(("u", "coupling"), [(2, 5e-5), (7, 5e-5), (2, 1e-2)])
def test_small_coupling_is_left_out_and_counted_in_estimate(u, coupling):
    # In the eigenbasis of the level, the coupling is a crystal field.
    rotation = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    field = np.diag([coupling, -coupling])
    solver, expected = (
        solve_lattice(
            8,
            make_blocks(2),
            h_int=make_kanamori(2, u, 0.3),
            lattice=make_square_bands([0.25, 0.25], level),
            density=1,
        )
        for level in (rotation @ field @ rotation, field)
    )
    green = get_values(solver.G_iw)
    expected_green = rotation @ get_values(expected.G_iw) @ rotation
    assert green[:, 0, 1].any() == (coupling > 1e-3)
    error = np.abs(green - expected_green).max() / np.abs(green).max()
    assert error < solver.error_estimate < TOLERANCE
    if coupling < 1e-3:
        assert error < solver.error_estimate - expected.error_estimate


def test_result_is_independent_of_block_structure():
    lattice = make_square_bands([0.25, 0.15], np.diag([0.1, -0.1]))
    expected = solve_with_one_site(make_blocks(2), make_kanamori(2, 2, 0.3), lattice)
    green = get_values(expected.G_iw)

    blocks = [("up_0", 1), ("down_0", 1), ("up_1", 1), ("down_1", 1)]
    solver = solve_with_one_site(blocks, make_kanamori(2, 2, 0.3, off_diag=False), lattice)
    assert_green_matches(get_values(solver.G_iw, "down_1").ravel(), green[:, 1, 1])
    assert solver.double_occupancy == pytest.approx(expected.double_occupancy, abs=1e-4)

    labels = {
        (spin, a): ("ud", a + 2 * (spin == "down")) for spin in ("up", "down") for a in (0, 1)
    }
    h_int = h_int_kanamori(
        ["up", "down"], 2, *U_matrix_kanamori(2, 2, 0.3), 0.3, map_operator_structure=labels
    )
    spinors = MultiBand(lattice.displacements, np.kron(np.eye(2), lattice.hoppings))
    for model in lattice, spinors:
        solver = solve_with_one_site([("ud", 4)], h_int, model)
        assert_green_matches(get_values(solver.G_iw, "ud"), np.kron(np.eye(2), green))
        assert solver.kinetic_energy == pytest.approx(expected.kinetic_energy, abs=3e-4)
    assert solver.double_occupancy is None


def test_field_and_hopping_in_h_int_act_as_part_of_lattice():
    hopping = sum(0.1 * c_dag(s, a) * c(s, 1 - a) for s in ("up", "down") for a in (0, 1))
    h_int = hopping + 0.2 * (n("up", 0) + n("up", 1))
    lattice = make_square_bands([0.25, 0.15])
    solver = solve_lattice(5, make_blocks(2), h_int=h_int, lattice=lattice, mu=0.3)
    shifted = make_square_bands([0.25, 0.15], np.array([[0, 0.1], [0.1, 0]]))
    for spin, mu in ("up", 0.1), ("down", 0.3):
        expected = solve_lattice(5, make_blocks(2), h_int=Operator(), lattice=shifted, mu=mu)
        assert_green_matches(get_values(solver.G_iw, spin), get_values(expected.G_iw))


def test_archive_keeps_results_and_lattice(tmp_path):
    lattice = make_square_bands([0.25, 0.15], LEVEL)
    solver = solve_with_one_site(make_blocks(2), make_kanamori(2, 0.5, 0.1), lattice)
    with HDFArchive(str(tmp_path / "a.h5"), "w") as archive:
        archive["solver"] = solver
        restored = archive["solver"]
    for name in "mu", "Z", "double_occupancy", "kinetic_energy", "interaction_energy":
        assert np.array_equal(getattr(restored, name), getattr(solver, name))
    for name in "G0_iw", "G_iw", "Sigma_iw", "Delta_iw", "G_tau":
        assert compute_max_difference(getattr(restored, name), getattr(solver, name)) == 0
    assert np.array_equal(
        restored.lattice.compute_hamiltonian([1, 2]), lattice.compute_hamiltonian([1, 2])
    )


TWO_SITES = make_triqs_lattice(dict.fromkeys(STEPS, np.eye(2)), [(0, 0, 0), (0.5, 0.5, 0)])
ALTERNATING_SPINS = n("ud", 0) * n("ud", 1) + n("ud", 2) * n("ud", 3)


@pytest.mark.parametrize(
    ("blocks", "keywords", "error", "message"),
    [
        (make_blocks(1), {}, InputError, r"2 bands: use \[\('up', 2\).* dft_tools"),
        (make_blocks(6), {}, UnsupportedError, "12 spin-orbitals, .* dft_tools"),
        (make_blocks(2), {"lattice": TWO_SITES}, UnsupportedError, "positions, .* dft_tools"),
        (make_blocks(2), {"density": 4}, InputError, "density must be between 1e-07 and 3.9999999"),
        (make_blocks(2), {"method": "learned"}, UnsupportedError, "takes one band"),
        (make_blocks(2), {"method": "cthyb"}, UnsupportedError, "method='ed'"),
        ([(name, 1) for name in "abcd"], {}, InputError, "does not show the spin"),
        ([("ud", 4)], {"h_int": ALTERNATING_SPINS}, InputError, "spins alternate"),
        (
            [(name, 1) for name in ("u0", "u1", "d0", "d1")],
            {},
            InputError,
            "couples orbitals 0 and",
        ),
    ],
)
def test_invalid_input_raises_with_remedy(blocks, keywords, error, message):
    defaults = {"h_int": Operator(), "lattice": make_square_bands([1, 1], LEVEL), "density": 1}
    with pytest.raises(error, match=message):
        solve_lattice(2, blocks, **defaults | keywords)


@pytest.mark.parametrize(("field", "phase"), [(1.0, "metal"), (2.0, "insulator")])
def test_overlapping_band_edges_are_a_metal(field, phase):
    h_int = sum(field * (n(spin, 0) - n(spin, 1)) for spin in ("up", "down"))
    solver = solve_lattice(40, [("up", 2), ("down", 2)], h_int=h_int, lattice=Cubic(0.25), mu=0.0)
    assert solver.phase == phase


def test_blocks_out_of_order_are_refused():
    blocks = [(name, 1) for name in ("up_0", "up_1", "down_1", "down_0")]
    with pytest.raises(InputError, match="order of their numbers"):
        solve_lattice(5, blocks, h_int=Operator(), lattice=Cubic(0.25), mu=0.0)
