"""One orbital with up to five bath levels, solved by dense diagonalisation without the package."""

import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np
from triqs.operators import n

from triqs_mldmft import Solver
from triqs_mldmft.errors import AccuracyWarning

MIN_BOLTZMANN_EXPONENT = -25


@dataclass(frozen=True)
class DiscreteHubbardModel:
    """The levels are -mu - field for spin up, and -mu + field for spin down."""

    beta: float
    u: float
    mu: float
    energies: np.ndarray
    hoppings: np.ndarray
    field: float = 0.0

    def compute_weiss_iw(self, iw):
        """Return the (2, n_iw) Weiss field of both spins."""
        delta = 1 / (iw[:, None] - np.asarray(self.energies)) @ np.square(self.hoppings)
        return delta - self.mu + np.array([[-self.field], [self.field]])

    def run_solver(self, n_iw, **options):
        """Return a Solver after its solve."""
        solver = Solver(self.beta, [("up", 1), ("down", 1)], n_iw, **options)
        iw = 1j * np.pi / self.beta * np.arange(1 - 2 * n_iw, 2 * n_iw, 2)
        for (_, g0), weiss in zip(solver.G0_iw, self.compute_weiss_iw(iw), strict=True):
            g0.data[:, 0, 0] = 1 / (iw - weiss)
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            solver.solve(h_int=self.u * n("up", 0) * n("down", 0))
        return solver

    def compute_error(self, solver):
        """Return the error of doc/conventions.md, with V^2 as far as the mesh shows it."""
        indices = np.unique(np.geomspace(1, solver.n_iw, 40).round().astype(int)) - 1
        iw = 1j * np.pi / self.beta * (2 * indices + 1)
        exact, densities = self.compute_green(iw)
        weiss = self.compute_weiss_iw(iw)
        exact_sigma = iw - weiss - 1 / exact
        green, sigma = (
            np.array([block.data[solver.n_iw + indices, 0, 0] for _, block in function])
            for function in (solver.G_iw, solver.Sigma_iw)
        )
        dynamic = np.abs(exact_sigma - self.u * densities[::-1, None]).max()
        scale = 10 * dynamic + np.sqrt((-iw.imag * weiss.imag).max()) / 10
        return max(
            np.abs(green - exact).max() / np.abs(exact).max(),
            np.abs(sigma - exact_sigma).max() / scale,
        )

    def compute_green(self, iw):
        """Return the exact (2, n_iw) G, and the density of each spin."""
        site_count = len(self.energies) + 1
        annihilators = make_annihilators(site_count)
        numbers = [c.T @ c for c in annihilators]
        hopping = annihilators[0].T @ np.tensordot(self.hoppings, annihilators[1:], 1)
        bath = np.tensordot(self.energies, numbers[1:], 1) + hopping + hopping.T
        up, down = (bath + (sign * self.field - self.mu) * numbers[0] for sign in (-1, 1))
        states = [np.flatnonzero(sum(numbers).diagonal() == k) for k in range(site_count + 1)]

        def get_block(matrix, row_count, column_count):
            return matrix[np.ix_(states[row_count], states[column_count])]

        sectors = {}
        for a, b in product(range(site_count + 1), repeat=2):
            if not self.field and a > b:
                values, vectors = sectors[b, a]
                sectors[a, b] = values, vectors.swapaxes(0, 1)
                continue
            matrix = np.kron(get_block(up, a, a), np.eye(len(states[b])))
            matrix += np.kron(np.eye(len(states[a])), get_block(down, b, b))
            matrix += self.u * np.kron(get_block(numbers[0], a, a), get_block(numbers[0], b, b))
            values, vectors = np.linalg.eigh(matrix)
            sectors[a, b] = values, vectors.reshape(len(states[a]), len(states[b]), -1)
        ground = min(values[0] for values, _ in sectors.values())
        weights = {key: np.exp(self.beta * (ground - e)) for key, (e, _) in sectors.items()}
        partition = sum(map(np.sum, weights.values()))

        green = np.zeros((2, len(iw)), complex)
        densities = np.zeros(2)
        for spin, key, step in product(range(2), sectors, (1, -1)):
            other = (key[0] + step * (1 - spin), key[1] + step * spin)
            is_occupied = weights[key] > np.exp(MIN_BOLTZMANN_EXPONENT)
            if other not in sectors or not is_occupied.any():
                continue
            operator = annihilators[0].T if step == 1 else annihilators[0]
            values, vectors = sectors[key]
            images = np.tensordot(
                get_block(operator, other[spin], key[spin]), vectors[..., is_occupied], (1, spin)
            )
            overlaps = np.tensordot(
                sectors[other][1], np.moveaxis(images, 0, spin), ([0, 1], [0, 1])
            )
            residues = (overlaps**2 * weights[key][is_occupied] / partition).ravel()
            poles = (step * (sectors[other][0][:, None] - values[is_occupied])).ravel()
            is_kept = residues > 1e-15
            green[spin] += 1 / (iw[:, None] - poles[is_kept]) @ residues[is_kept]
            densities[spin] += residues.sum() * (step == -1)
        return green, densities


def make_annihilators(mode_count):
    """Return the dense Jordan-Wigner matrices of `mode_count` fermionic modes."""
    operators = []
    for mode in range(mode_count):
        signs = np.diag([(-1.0) ** state.bit_count() for state in range(2**mode)])
        identity = np.eye(2 ** (mode_count - mode - 1))
        operators.append(np.kron(identity, np.kron([[0, 1], [0, 0]], signs)))
    return operators
