"""Models and a plain DMFT loop for the multi-orbital benchmarks, through `Solver`."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from triqs.operators import Operator, c, c_dag
from triqs.operators.util import U_matrix_slater

sys.path.insert(0, str(Path(__file__).parents[2]))

from ed_cases import make_kanamori_tensor
from triqs_mldmft import Bethe, Solver, TightBinding
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import AccuracyWarning
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem

FREQUENCY_COUNT = 1025


def make_frequencies(beta):
    return 1j * compute_frequencies(beta, FREQUENCY_COUNT)


def make_spin_problem(beta, tensor, up, down=None):
    """Return the problem with these (n_iw, n, n) Weiss fields."""
    return ImpurityProblem(beta, {"up": up, "down": up if down is None else down}, tensor)


def add_spin(orbital_tensor):
    size = 2 * len(orbital_tensor)
    spin = np.eye(2)
    return np.einsum("abcd,su,tv->satbucvd", orbital_tensor, spin, spin).reshape((size,) * 4)


def make_cluster_tensor(site_count, u):
    tensor = np.zeros((site_count,) * 4)
    tensor[(np.arange(site_count),) * 4] = u
    return add_spin(tensor)


def make_slater_tensor(u, j):
    return add_spin(U_matrix_slater(2, U_int=u, J_hund=j, basis="cubic").real)


def solve_problem(problem, solver=None, method="ed", **keywords):
    """Return a `Solver` that has solved `problem`, and the seconds of that call."""
    structure = [(block, len(flavours)) for block, flavours in problem.flavours.items()]
    solver = solver or Solver(problem.beta, structure, len(problem.iw), method=method)
    gf.fill_both_signs(solver.G0_iw, problem.compute_g0())
    flavours = [(block, index) for block, size in structure for index in range(size)]
    h_int = Operator()
    for indices in np.argwhere(np.abs(problem.interaction) > 1e-12):
        a, b, i, j = (flavours[index] for index in indices)
        coefficient = problem.interaction[tuple(indices)].item() / 2
        h_int += coefficient * c_dag(*a) * c_dag(*b) * c(*j) * c(*i)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)
        start = time.perf_counter()
        solver.solve(h_int=h_int, **keywords)
    return solver, time.perf_counter() - start


def iterate_loop(beta, tensor, compute_weiss, sigma, iteration_count, method="ed"):
    """Yield the solver, its seconds and the relative change of G, at each step of a plain loop.

    `compute_weiss` maps the (n_iw, n, n) self-energy of one spin to its Weiss field.
    """
    solver = None
    green = 0
    for _ in range(iteration_count):
        problem = make_spin_problem(beta, tensor, compute_weiss(sigma))
        solver, seconds = solve_problem(problem, solver, method)
        sigma = solver.solution.sigma_iw["up"]
        previous = green
        green = solver.solution.g_iw["up"]
        yield solver, seconds, np.abs(green - previous).max() / np.abs(green).max()


def make_degenerate_weiss_map(beta, lattice, orbital_count, density):
    """Return `compute_weiss` for equal bands on `lattice`, with `density` electrons in all."""
    iw = make_frequencies(beta)

    def compute_excess(mu, sigma):
        centre = lattice.mean + sigma[-1].real - mu
        remainder = (lattice(iw + mu - sigma) - 1 / (iw - centre)).real.sum()
        return (
            2 / beta * remainder
            + (1 - np.tanh(beta * centre / 2)) / 2
            - density / (2 * orbital_count)
        )

    def compute_weiss(sigma_matrix):
        sigma = sigma_matrix[:, 0, 0]
        mu = brentq(compute_excess, -20, 40, (sigma,), xtol=1e-10)
        weiss = iw - sigma - 1 / lattice(iw + mu - sigma)
        return weiss[:, None, None] * np.eye(orbital_count)

    return compute_weiss


def make_cluster_weiss_map(beta, shape, mu):
    """Return `compute_weiss` for a cluster of this `shape` on the square lattice with D = 1."""
    iw = make_frequencies(beta)
    sites = np.indices(shape).reshape(2, -1).T
    k = 2 * np.pi * (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24
    hamiltonian = np.zeros((len(k), len(sites), len(sites)), complex)
    for index, site in enumerate(sites):
        for step in (1, 0), (-1, 0), (0, 1), (0, -1):
            cell, position = np.divmod(site + step, shape)
            hamiltonian[:, index, np.ravel_multi_index(position, shape)] -= (
                np.exp(1j * k @ cell) / 4
            )

    def compute_weiss(sigma):
        shifted = (iw[:, None, None] + mu) * np.eye(len(sites)) - sigma
        green = sum(np.linalg.inv(shifted - matrix) for matrix in hamiltonian) / len(k)
        return shifted - mu * np.eye(len(sites)) - np.linalg.inv(green)

    return compute_weiss


def make_semicircular_bath(beta, centres, half_bandwidth=1.0):
    """Return the (n_iw,) hybridisation D^2 G / 4 for a G of equal semicircles at `centres`."""
    iw = make_frequencies(beta)
    greens = [Bethe()((iw - centre) / half_bandwidth) / half_bandwidth for centre in centres]
    return half_bandwidth**2 / 4 * np.mean(greens, axis=0)


def make_spin_orbit_problem():
    """Return t2g with spin-orbit coupling 0.2 D and about one electron, at beta D = 20."""
    antisymmetric = np.cross(np.eye(3)[:, None], np.eye(3))
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    coupling = 0.1 * sum(map(np.kron, pauli, 1j * antisymmetric))
    weiss = (make_semicircular_bath(20, [0.4]) - 0.5)[:, None, None] * np.eye(6) + coupling
    return ImpurityProblem(20, {"all": weiss}, make_kanamori_tensor(3, 2.5, 0.4))


def make_d_shell_problem(u, j, mu, centres, beta=20):
    """Return a cubic d shell with Slater's interaction and a crystal field of 0.3 D."""
    levels = 0.3 * np.array([0, 0, 1, 0, 1]) - mu
    weiss = (make_semicircular_bath(beta, centres)[:, None] + levels)[:, :, None] * np.eye(5)
    return make_spin_problem(beta, make_slater_tensor(u, j), weiss)


def make_five_orbital_insulator():
    """Return a half-filled shell whose bath is a pair of Hubbard bands."""
    return make_d_shell_problem(3.0, 0.6, 12.4, [-2.7, 2.7])


def make_five_orbital_metal():
    """Return a shell with about six electrons in a semicircular bath."""
    return make_d_shell_problem(2.0, 0.3, 10.3, [-0.1])


def make_five_plus_five_problem():
    """Return the model "5+5" of triqs_cthyb's benchmarks: one bath site for each d orbital."""
    levels = np.array([-0.2, -0.15, -0.1, 0.05, 0.4])
    weiss = levels - 26 + 0.04 / (make_frequencies(40)[:, None] - levels)
    return make_spin_problem(40, make_slater_tensor(4.0, 0.7), weiss[:, :, None] * np.eye(5))


def make_t2g_band():
    """Return one of the three equal bands of a t2g model of SrVO3, in eV."""
    hoppings = {(1, 0, 0): -0.27, (0, 1, 0): -0.27, (0, 0, 1): -0.03}
    hoppings |= {(1, 1, 0): -0.085, (1, -1, 0): -0.085}
    steps = np.array(list(hoppings))
    return TightBinding(np.vstack([steps, -steps]), np.tile(list(hoppings.values()), 2))


def make_three_orbital_problem(field=0.0):
    """Return a Hund's metal with three inequivalent orbitals, at beta D = 20."""
    baths = [make_semicircular_bath(20, [0.2], width) for width in (1.0, 0.85, 1.1)]
    weiss = (np.transpose(baths) + np.array([-1.9, -2.0, -1.8]))[:, :, None] * np.eye(3)
    shift = field * np.eye(3)
    return make_spin_problem(20, make_kanamori_tensor(3, 2.5, 0.45), weiss - shift, weiss + shift)


def make_polarised_problem():
    """Return two orbitals in a magnetic field, at beta D = 30."""
    baths = [make_semicircular_bath(30, [0.1], width) for width in (1.0, 0.7)]
    weiss = (np.transpose(baths) + np.array([-1.7, -1.5]))[:, :, None] * np.eye(2)
    shift = 0.03 * np.eye(2)
    return make_spin_problem(30, make_kanamori_tensor(2, 2.2, 0.4), weiss - shift, weiss + shift)


def make_matrix_bath_problem():
    """Return two orbitals whose continuous bath no rotation diagonalises, at beta D = 10."""
    first = make_semicircular_bath(10, [0.3])[:, None, None] * [[0.9, 0.0], [0.0, 0.4]]
    second = make_semicircular_bath(10, [-0.3], 0.6)[:, None, None] * [[0.6, 0.7], [0.7, 1.2]]
    level = np.array([[-1.6, 0.15], [0.15, -1.4]])
    return make_spin_problem(10, make_kanamori_tensor(2, 2.0, 0.35), first + second + level)


def make_dimer_problem():
    """Return the first problem of a two-site cluster loop at beta D = 20."""
    sigma = (1 + 0.5 / make_frequencies(20))[:, None, None] * np.eye(2)
    weiss = make_cluster_weiss_map(20, (2, 1), 0.8)(sigma)
    return make_spin_problem(20, make_cluster_tensor(2, 2.0), weiss)


def make_plaquette_problem():
    """Return a 2 x 2 plaquette whose bath has two Hubbard bands and couples all sites."""
    neighbours = np.array([[0, 1, 1, 0], [1, 0, 0, 1], [1, 0, 0, 1], [0, 1, 1, 0]])
    pattern = 0.4 * np.eye(4) + 0.1 * neighbours + 0.1
    bath = make_semicircular_bath(10, [-1.3, 1.3])[:, None, None] * pattern
    weiss = bath - 0.25 * neighbours - 1.1 * np.eye(4)
    return make_spin_problem(10, make_cluster_tensor(4, 2.5), weiss)
