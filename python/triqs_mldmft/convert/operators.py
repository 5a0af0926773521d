"""TRIQS operators as matrices and tensors over flavours, and back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, import_required
from ..impurity.rounding import ROUNDING_THRESHOLD
from ..problem import SparseMatrix
from ..util.arrays import Blocks, Complex, Real
from .structure import Structure

triqs_operators: Any = import_required("triqs.operators", "This feature")
Operator = Any

#: Rotating a Coulomb matrix in double precision leaves terms of up to this relative size.
_MACHINE_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Hamiltonian:
    r"""A hermitian operator in normal order, without its constant.

    .. math::
        H = \sum t_{ab} c^\dagger_a c_b + \frac12 \sum U_{abcd} c^\dagger_a c^\dagger_b c_d c_c

    Attributes
    ----------
    operator : Operator
        A private copy of the input, without its negligible terms.
    one_body : {block: (n, n) array}
        :math:`t`, for the blocks that have such terms.
    interaction : (N, N, N, N) array
        :math:`U`, as `ImpurityProblem` takes it.
    unsupported : str
        Why `one_body` and `interaction` are not the whole operator; empty if they are.
    """

    operator: Operator
    one_body: dict[str, Any]
    interaction: Real | Complex
    unsupported: str

    def add_one_body(self, values_iw: Blocks, sign: float = 1.0) -> Blocks:
        """Return (n_iw, n, n) `values_iw` by block, plus `sign` times the one-body terms."""
        return {
            block: values + sign * self.one_body[block] if block in self.one_body else values
            for block, values in values_iw.items()
        }


def parse_operator(
    operator: Operator,
    structure: Structure,
    name: str = "h_int",
    *,
    off_diag_threshold: float = 0.0,
    imag_threshold: float = 0.0,
) -> Hamiltonian:
    """Validate a hermitian `operator`, and split it by order.

    Parameters
    ----------
    operator : Operator
    structure : Structure
    name : str
        The name of the operator in error messages.
    off_diag_threshold, imag_threshold : float
        The energies below which terms other than products of densities, and imaginary parts, are
        dropped.
    """
    if not isinstance(operator, triqs_operators.Operator):
        raise InputError(
            f"{name} must be a TRIQS Operator, got {operator!r}: give one such as "
            "U * n('up', 0) * n('down', 0), or Operator() for none."
        )
    terms = [(monomial, value) for monomial, value in operator if monomial]
    total = sum(abs(value) for _, value in terms)
    if not total < np.inf:
        raise InputError(f"{name} contains NaN or infinity: check its coefficients.")
    largest = max((abs(value) for _, value in terms), default=0.0)
    structure.check_energy(largest, f"The largest coefficient of {name}")
    _check_hermitian(operator, max(ROUNDING_THRESHOLD * largest, imag_threshold), name)
    rounding = _MACHINE_ROUNDING * largest
    operator = _drop_small_terms(
        operator, max(off_diag_threshold, rounding), max(imag_threshold, rounding)
    )
    terms = [(monomial, value) for monomial, value in operator if monomial]

    is_complex = any(value.imag for _, value in terms)
    dtype = complex if is_complex else float
    interaction = np.zeros((len(structure.flavours),) * 4, dtype)
    one_body: dict[str, Any] = {}
    unsupported = ""
    for monomial, value in terms:
        flavours = [_get_flavour_index(label, structure, name) for _, label in monomial]
        coefficient = value if is_complex else value.real
        creates = [dagger for dagger, _ in monomial]
        if creates == [True, True, False, False]:
            a, b, d, c = flavours
            interaction[a, b, c, d] = interaction[b, a, d, c] = coefficient
        elif creates == [True, False] and monomial[0][1][0] == monomial[1][1][0]:
            (block, row), (_, column) = (label for _, label in monomial)
            size = structure.sizes[block]
            one_body.setdefault(block, np.zeros((size, size), dtype))[row, column] = coefficient
        else:
            cause = _describe_unsupported_term(creates)
            unsupported = f"{name} has the term {_format_monomial(monomial)}, which {cause}"
    one_body = {block: (matrix + matrix.conj().T) / 2 for block, matrix in one_body.items()}
    interaction = (interaction + interaction.transpose(2, 3, 0, 1).conj()) / 2
    return Hamiltonian(operator, one_body, interaction, unsupported)


def _drop_small_terms(
    operator: Operator, off_diag_threshold: float, imag_threshold: float
) -> Operator:
    """Return a copy of `operator` without the parts that `parse_operator` describes."""
    terms = list(operator)
    values = []
    for monomial, value in terms:
        labels = [label for _, label in monomial]
        creator_count = sum(is_creator for is_creator, _ in monomial)
        is_diagonal = labels == labels[::-1] and 2 * creator_count == len(labels)
        value = value.real if abs(value.imag) <= imag_threshold else value
        values.append(value if is_diagonal or abs(value) > off_diag_threshold else 0.0)
    result = triqs_operators.Operator()
    if values == [value for _, value in terms]:
        return result + operator
    for (monomial, _), value in zip(terms, values, strict=True):
        factors = (
            (triqs_operators.c_dag if is_creator else triqs_operators.c)(*label)
            for is_creator, label in monomial
        )
        result += math.prod(factors, start=value)
    return result


def make_fock_matrix(operator: Operator, structure: Structure, name: str = "h_int") -> SparseMatrix:
    """Return the (2**N, 2**N) matrix of `operator`, in the basis of a solution's density matrix.

    Error messages call the operator `name`.
    """
    from scipy.sparse import csr_matrix

    count = len(structure.flavours)
    parities = np.ones(1)
    for _ in range(count):
        parities = np.concatenate([parities, -parities])
    rows = [np.zeros(0, int)]
    columns = [np.zeros(0, int)]
    elements = [np.zeros(0)]
    for monomial, value in operator:
        sources = states = np.arange(2**count)
        values = np.full(len(states), value if value.imag else value.real)
        for is_creator, label in reversed(monomial):
            bit = 1 << _get_flavour_index(label, structure, name)
            is_allowed = (states & bit == 0) == is_creator
            sources = sources[is_allowed]
            states = states[is_allowed] ^ bit
            values = values[is_allowed] * parities[states & (bit - 1)]
        rows.append(states)
        columns.append(sources)
        elements.append(values)
    indices = (np.concatenate(rows), np.concatenate(columns))
    return csr_matrix((np.concatenate(elements), indices), shape=(2**count, 2**count))


def make_quadratic_operator(matrices: dict[str, Any]) -> Operator:
    """Return the sum of t_ab c^dagger_a c_b, from the (n, n) `matrices` t by block."""
    operator = triqs_operators.Operator()
    for block, matrix in matrices.items():
        for row, column in np.argwhere(matrix).tolist():
            term = triqs_operators.c_dag(block, row) * triqs_operators.c(block, column)
            operator += matrix[row, column].item() * term
    return operator


def _check_hermitian(operator: Operator, negligible: float, name: str) -> None:
    for monomial, value in operator - triqs_operators.dagger(operator):
        if abs(value) > negligible:
            raise InputError(
                f"{name} is not hermitian: it differs from its adjoint by {value:.3g} * "
                f"{_format_monomial(monomial)}. Add the hermitian conjugate of each term."
            )


def _get_flavour_index(label: list[Any], structure: Structure, name: str) -> int:
    if tuple(label) not in structure.flavours:
        raise InputError(
            f"{name} acts on {tuple(label)}, which is not in gf_struct = "
            f"{list(structure.sizes.items())}: use a block's name and an index counted from 0."
        )
    return structure.flavours[tuple(label)]


def _format_monomial(monomial: list[Any]) -> str:
    return (
        "*".join(f"{'c_dag' if dagger else 'c'}{tuple(label)}" for dagger, label in monomial) or "1"
    )


def _describe_unsupported_term(creates: list[bool]) -> str:
    if 2 * sum(creates) != len(creates):
        return "does not conserve the particle number"
    return "joins two blocks" if len(creates) == 2 else "acts on more than two electrons"
