"""The impurity without its bath: its operators in the Fock basis, and the moments of Sigma."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from ....util.arrays import Integer, Matrix

#: A ``scipy.sparse`` matrix; SciPy has no type annotations.
SparseMatrix = Any

#: Elements of the normalised interaction below this are rounding errors of a basis rotation.
TENSOR_ROUNDING = 1e-12
#: Density matrices of a larger dimension are mostly zeros, and faster in sparse form.
MAX_DENSE_DENSITY_MATRIX = 64


def make_occupation_table(flavour_count: int) -> Integer:
    """Return the (2**N, N) occupation numbers of all Fock states."""
    return np.arange(2**flavour_count)[:, None] >> np.arange(flavour_count) & 1


@lru_cache(maxsize=8)
def get_annihilators(flavour_count: int) -> list[SparseMatrix]:
    """Return c_a on the 2**N Fock states, in the convention of ``ImpuritySolution``."""
    occupations = make_occupation_table(flavour_count)
    signs = (-1.0) ** (occupations.cumsum(axis=1) - occupations)
    operators = []
    for flavour in range(flavour_count):
        states = np.flatnonzero(occupations[:, flavour])
        elements = (signs[states, flavour], (states ^ 1 << flavour, states))
        operators.append(sparse.csr_matrix(elements, shape=(len(occupations),) * 2))
    return operators


@dataclass(frozen=True, eq=False)
class Atom:
    """An interaction of unit strength on N flavours.

    Attributes
    ----------
    tensor : (N, N, N, N) array
        As in ``ImpurityProblem``, and antisymmetric in each pair of indices.
    """

    tensor: Matrix

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as the cached atom, so that an MPI rank reuses its sectors."""
        return _make_atom, (self.tensor.tobytes(), self.tensor.dtype, self.flavour_count)

    @property
    def flavour_count(self) -> int:
        """N."""
        return len(self.tensor)

    @cached_property
    def h_int(self) -> SparseMatrix:
        """The (2**N, 2**N) interaction."""
        c = get_annihilators(self.flavour_count)
        first, second = np.triu_indices(self.flavour_count, 1)
        if not len(first):
            return sparse.csr_matrix(c[0].shape)
        pairs = sparse.vstack([c[b] @ c[a] for a, b in zip(first, second, strict=True)], "csr")
        couplings = sparse.csr_matrix(2 * self.tensor[first, second][:, first, second])
        return (pairs.T @ sparse.kron(couplings, sparse.identity(c[0].shape[0])) @ pairs).tocsr()

    @cached_property
    def commutators(self) -> list[SparseMatrix]:
        """The N operators q_a = [c_a, h_int]."""
        return [c @ self.h_int - self.h_int @ c for c in get_annihilators(self.flavour_count)]

    @cached_property
    def _observables(self) -> SparseMatrix:
        """The (3 N^2, 4**N) map from rho to <c_a^+ c_b>, <{q_a, c_b^+}>, <{q_a, q_b^+}>."""
        c = get_annihilators(self.flavour_count)
        q = self.commutators
        c_dagger = [operator.T for operator in c]
        q_dagger = [operator.conj().T for operator in q]
        parts = [
            _tabulate_products(c_dagger, c, swap=False),
            _tabulate_products(q, c_dagger, swap=False)
            + _tabulate_products(c_dagger, q, swap=True),
            _tabulate_products(q, q_dagger, swap=False)
            + _tabulate_products(q_dagger, q, swap=True),
        ]
        return sparse.vstack(parts, "csr")

    def compute_moments(
        self, density_matrix: Matrix, strength: float
    ) -> tuple[Matrix, Matrix, Matrix]:
        """Return the (N, N) occupations, Sigma at infinity, and Sigma's coefficient of 1/z.

        Parameters
        ----------
        density_matrix : (2**N, 2**N) array
        strength : float
            The factor in front of `h_int`.
        """
        averages = self._observables @ density_matrix.ravel()
        occupations, hartree, second = averages.reshape(3, self.flavour_count, self.flavour_count)
        return occupations, strength * hartree, strength**2 * (second - hartree @ hartree)


def _tabulate_products(
    left: list[SparseMatrix], right: list[SparseMatrix], swap: bool
) -> SparseMatrix:
    """Return the map from rho to Tr(rho left_a right_b), at (a, b) or, if `swap`, at (b, a)."""
    size = left[0].shape[0]
    products = (sparse.vstack(left, "csr") @ sparse.hstack(right, "csr")).tocoo()
    first, row = np.divmod(products.row.astype(np.int64), size)
    second, column = np.divmod(products.col.astype(np.int64), size)
    pairs = second * len(left) + first if swap else first * len(left) + second
    elements = (products.data, (pairs, column * size + row))
    return sparse.csr_matrix(elements, shape=(len(left) ** 2, size**2))


def get_atom(interaction: Matrix) -> tuple[Atom, float]:
    """Return the cached atom of an (N, N, N, N) `interaction`, and the factor of its `h_int`."""
    tensor = interaction - interaction.transpose(1, 0, 2, 3)
    tensor = tensor - tensor.transpose(0, 1, 3, 2)
    strength = float(np.abs(tensor).max()) / 2
    tensor = tensor / (4 * strength or 1)
    if np.abs(tensor.imag).max() < TENSOR_ROUNDING:
        tensor = tensor.real
    tensor = np.where(np.abs(tensor) < TENSOR_ROUNDING, 0.0, tensor)
    return _make_atom(tensor.tobytes(), tensor.dtype, len(tensor)), strength


@lru_cache(maxsize=8)
def _make_atom(data: bytes, dtype: np.dtype, flavour_count: int) -> Atom:
    return Atom(np.frombuffer(data, dtype).reshape((flavour_count,) * 4))
