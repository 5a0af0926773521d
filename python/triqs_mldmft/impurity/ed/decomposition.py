"""An impurity problem in the basis where its bath splits into the smallest independent groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from ...numerics.matrix_pole_fit import split_hermitian_parts
from ...problem import ImpurityProblem
from ...util.arrays import Complex, Matrix, Real
from ..rounding import ROUNDING_THRESHOLD, compute_significance_scale
from .engine.atom import Atom, get_atom
from .engine.model import Group, Observables
from .groups import drop_zero_imaginary_part, find_groups, index_flavours
from .rotation import find_eigenbasis, make_fock_rotation, propose_real_bases, rotate_interaction

#: Off-diagonal elements and differences between flavours below this fraction of the bath's scale
#: are treated to first order. It exceeds what six decimals leave in a Wannier model.
PERTURBATION_THRESHOLD = 2e-5
#: The threshold falls with a tighter precision, to this multiple of it.
_PERTURBATION_PER_PRECISION = 100


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A Weiss field as independent groups of flavours, constant hoppings, and a small remainder.

    Attributes
    ----------
    problem : ImpurityProblem
    rotation : (N, N) array or None
        The columns are the flavours that all other attributes refer to.
    atom, strength
        The interaction.
    groups : list of tuples
        The flavours that share bath sites.
    weiss_iw : list of (n_iw, n, n) arrays
        The Weiss field of each group. Equal groups have the same object.
    has_bath : list of bool
        Whether that field depends on frequency by more than rounding errors.
    hoppings : (N, N) array
        The constant elements between different groups.
    perturbation : (n_iw, N, N) array or None
        What the true Weiss field has beyond these.
    """

    problem: ImpurityProblem
    rotation: Matrix | None
    atom: Atom
    strength: float
    groups: list[Group]
    weiss_iw: list[Complex]
    has_bath: list[bool]
    hoppings: Matrix
    perturbation: Complex | None

    @cached_property
    def fock_rotation(self) -> Matrix:
        """The (2**N, 2**N) form of `rotation`, which must not be None."""
        assert self.rotation is not None
        return make_fock_rotation(self.rotation)

    @cached_property
    def observables(self) -> Observables | None:
        """A and the adjoint of B, for the correlator <A(tau) B(0)>; only A if the two are equal."""
        if self.problem.correlator is None:
            return None
        first, second = self.problem.correlator
        operators = [first, second.conj().T] if (first != second.conj().T).nnz else [first]
        if self.rotation is not None:
            rotation = self.fock_rotation
            operators = [
                _drop_rounding(rotation.conj().T @ (operator @ rotation)) for operator in operators
            ]
        return Observables(tuple(map(sparse.csr_matrix, operators)))


def _drop_rounding(array: Matrix) -> Matrix:
    """Return `array` without the real and imaginary parts that are rounding errors."""
    threshold = ROUNDING_THRESHOLD * np.abs(array).max()
    real = np.where(np.abs(array.real) > threshold, array.real, 0.0)
    imaginary = np.where(np.abs(array.imag) > threshold, array.imag, 0.0)
    return real + 1j * imaginary if imaginary.any() else real


class _Limits(NamedTuple):
    """The (n_iw,) magnitudes below which elements are dropped, and are treated to first order."""

    rounding: Real
    perturbation: Real


def _find_exceeding(values: Complex, limit: Real) -> Matrix:
    """Return the (n, n) mask of the elements of (n_iw, n, n) `values` above `limit` anywhere."""
    return np.any(np.abs(values) > limit[:, None, None], axis=0)


def _remove_constant(values: Complex) -> Complex:
    return values - (values[0] + values[0].conj().T) / 2


def _is_diagonal(values: Complex, limits: _Limits) -> bool:
    return not np.triu(_find_exceeding(values, limits.perturbation), 1).any()


def _propose_block_rotations(
    blocks: list[Complex], index: int, limits: _Limits
) -> Iterator[tuple[Matrix, Complex]]:
    """Yield rotations for one block, most useful first, each with what it has to diagonalise."""
    own = blocks[index]
    identity = np.eye(own.shape[1])
    # One rotation for all blocks of this size keeps the two spins of an orbital aligned.
    peers = [block for block in blocks if block.shape == own.shape]
    is_complex = any(
        _find_exceeding(split_hermitian_parts(block)[1], limits.rounding).any() for block in peers
    )
    for transform in (np.asarray, _remove_constant):
        yield identity, transform(own)
        for functions in (peers, [own]):
            yield find_eigenbasis(list(map(transform, functions)), is_complex), transform(own)
    yield identity, np.zeros_like(own)


def _find_rotation(
    problem: ImpurityProblem, weiss_iw: Complex, limits: _Limits
) -> tuple[Matrix | None, Matrix]:
    """Return the rotation that diagonalises the bath, if any, and the rotated interaction."""
    blocks = list(problem.weiss_iw.values())
    rotation = block_diag(
        *(
            next(
                candidate
                for candidate, values in _propose_block_rotations(blocks, index, limits)
                if _is_diagonal(candidate.conj().T @ values @ candidate, limits)
            )
            for index in range(len(blocks))
        )
    )
    is_identity = np.array_equal(rotation, np.eye(len(rotation)))
    tensor = (
        problem.interaction if is_identity else rotate_interaction(problem.interaction, rotation)
    )
    if np.iscomplexobj(_drop_rounding(tensor)):
        same_block = block_diag(*(np.ones(block.shape[1:]) for block in blocks))
        for phases in propose_real_bases(tensor):
            candidate = rotation @ phases
            real_tensor = rotate_interaction(tensor, phases)
            if (
                np.abs(candidate * (1 - same_block)).max() < ROUNDING_THRESHOLD
                and np.isrealobj(_drop_rounding(real_tensor))
                and _is_diagonal(candidate.conj().T @ weiss_iw @ candidate, limits)
            ):
                return candidate, _drop_rounding(real_tensor)
    return None if is_identity else rotation, _drop_rounding(tensor)


def _share_similar_fields(fields: list[Complex], limit: Real) -> list[Complex]:
    """Return `fields` with the mean of each set that agrees within `limit`, as one object."""
    members: dict[int, list[int]] = {}
    for index, field in enumerate(fields):
        is_similar = (
            first
            for first in members
            if fields[first].shape == field.shape
            and not _find_exceeding(fields[first] - field, limit).any()
        )
        members.setdefault(next(is_similar, index), []).append(index)
    shared = {}
    for first, indices in members.items():
        mean = fields[first] + sum(fields[index] - fields[first] for index in indices) / len(
            indices
        )
        shared.update(dict.fromkeys(indices, mean))
    return [shared[index] for index in range(len(fields))]


def decompose_problem(problem: ImpurityProblem, precision: float) -> Decomposition:
    """Return the decomposition of `problem`, for diagonalisations with this `precision`.

    Nearly equal groups of several orbitals get their mean field, and the rest is a perturbation.
    """
    count = len(problem.interaction)
    scale = compute_significance_scale(problem)
    threshold = np.clip(
        _PERTURBATION_PER_PRECISION * precision, ROUNDING_THRESHOLD, PERTURBATION_THRESHOLD
    )
    limits = _Limits(ROUNDING_THRESHOLD * scale, threshold * scale)
    weiss_iw = np.zeros((len(problem.iw), count, count), complex)
    for flavours, values in zip(problem.flavours.values(), problem.weiss_iw.values(), strict=True):
        weiss_iw[:, flavours.start : flavours.stop, flavours.start : flavours.stop] = values
    if len(problem.weiss_iw) == count and np.isrealobj(problem.interaction):
        rotation = None
        tensor = problem.interaction
        groups: list[Group] = [(flavour,) for flavour in range(count)]
        hoppings = np.zeros((count, count))
    else:
        rotation, tensor = _find_rotation(problem, weiss_iw, limits)
        if rotation is not None:
            weiss_iw = rotation.conj().T @ weiss_iw @ rotation
        weiss_iw = _drop_rounding_elements(weiss_iw, limits)
        is_coupled = _find_exceeding(_remove_constant(weiss_iw), limits.perturbation)
        groups = find_groups(is_coupled | is_coupled.T)
        labels = index_flavours(groups)
        constant = (weiss_iw[0] + weiss_iw[0].conj().T) / 2
        is_hopping = (labels[:, None] != labels) & (np.abs(constant) > limits.perturbation[0])
        hoppings = drop_zero_imaginary_part(np.where(is_hopping, constant, 0))

    blocks: list[Any] = [(slice(None), *np.ix_(group, group)) for group in groups]
    fields = _share_similar_fields(
        [weiss_iw[block] for block in blocks], limits.perturbation * (count > 2)
    )
    remainder: Matrix = weiss_iw - hoppings
    for block, field in zip(blocks, fields, strict=True):
        remainder[block] -= field
    # A rotation leaves differences of the order of the machine precision.
    is_perturbed = remainder.any() and _find_exceeding(remainder, 1e-13 * scale).any()
    has_bath = [
        bool(_find_exceeding(_remove_constant(field), limits.rounding).any()) for field in fields
    ]
    perturbation = remainder if is_perturbed else None
    return Decomposition(
        problem, rotation, *get_atom(tensor), groups, fields, has_bath, hoppings, perturbation
    )


def _drop_rounding_elements(weiss_iw: Complex, limits: _Limits) -> Complex:
    """Return `weiss_iw` without the off-diagonal real and imaginary parts that are rounding."""
    symmetric, antisymmetric = split_hermitian_parts(weiss_iw)
    is_kept = _find_exceeding(symmetric, limits.rounding)
    is_complex = _find_exceeding(antisymmetric, limits.rounding)
    return (
        symmetric * (is_kept | np.eye(len(is_kept), dtype=bool)) + 1j * antisymmetric * is_complex
    )
