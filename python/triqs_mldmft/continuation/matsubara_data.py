"""The input of a continuation as arrays, and its average over equivalent spin-orbitals."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..util.arrays import Blocks, Complex, Matrix, Real

#: The block name of a function that has no blocks.
UNNAMED_BLOCK = ""
#: Our solvers' Sigma is fitted with this fraction of their error estimate as white noise on G. The
#: estimate is first clipped: a closer fit would find the poles of the bath, and the band accounts
#: for a larger error. tests/benchmarks/continuation/low_energy.py measures the result.
_SOLVER_NOISE_FRACTION = 0.2
_SOLVER_ERROR_RANGE = (5e-4, 2e-3)

#: The constant and the coefficient of 1/iw of one block: (n, n) arrays, or None where unknown.
BlockMoments = tuple[Complex | None, Complex | None]
#: A block name, a row and a column.
_Element = tuple[str, int, int]


@dataclass(frozen=True, eq=False)
class MatsubaraData:
    """The functions of one impurity at positive frequencies, and what else is known of them.

    Attributes
    ----------
    beta : float
    sigma : {block: (n_iw, n, n) array}
    green, weiss : {block: (n_iw, n, n) array} or None
        G and G0 on the same mesh.
    error : {block: (n_iw, n) or (n_iw, n, n) array} or None
        The standard deviation of the real and of the imaginary part of the diagonal elements of
        `values`, or of all elements.
    green_error : {block: float} or None
        The error of G, where it is smooth and has no scatter to estimate it from.
    moments : {block: BlockMoments} or None
        Of `values`. Those of G are zero and the identity by default.
    moment_accuracy : float
        The relative error of `moments`. With 0 they are exact, and data that contradict them raise
        `InputError`; otherwise such moments are ignored.
    interaction : (N, N, N, N) array or None
        The quartic part of h_int, for the N flavours in block order.
    interaction_levels : (N,) array or None
        The diagonal of the quadratic part of h_int, which Sigma includes.
    kind : "self_energy" or "green"
        Whether `sigma` or `green` is continued.
    solver_error : float or None
        The error estimate of one of our deterministic solvers, relative to max |G|.
    equivalent : list of lists of (block, orbital index), or None
        Groups of spin-orbitals that a symmetry of the problem makes equal.
    """

    beta: float
    sigma: Blocks
    green: Blocks | None = None
    weiss: Blocks | None = None
    error: dict[str, Real] | None = None
    green_error: dict[str, float] | None = None
    moments: dict[str, BlockMoments] | None = None
    moment_accuracy: float = 0.0
    interaction: Matrix | None = None
    interaction_levels: Real | None = None
    kind: str = "self_energy"
    solver_error: float | None = None
    equivalent: list[list[tuple[str, int]]] | None = None

    @property
    def is_green(self) -> bool:
        """Whether the function to continue is G."""
        return self.kind == "green"

    @property
    def values(self) -> Blocks:
        """The function to continue."""
        return (self.green or {}) if self.is_green else self.sigma

    def get_green_error(self, block: str) -> float | None:
        """Return the error of G that a solver's estimate or a Legendre series implies, if any."""
        if self.solver_error is None or self.green is None:
            return self.green_error[block] if self.green_error else None
        size = max(np.abs(values).max() for values in self.green.values())
        return _SOLVER_NOISE_FRACTION * size * np.clip(self.solver_error, *_SOLVER_ERROR_RANGE)

    def get_element_error(self, block: str) -> Real | None:
        """Return the given (n_iw, n, n) errors of `block`; sqrt(e_a e_b) if only e_a is given."""
        if self.error is None:
            return None
        error = self.error[block]
        return error if error.ndim == 3 else np.sqrt(error[:, :, None] * error[:, None])


def _group_elements(data: MatsubaraData) -> list[list[_Element]]:
    """Return the groups of equivalent matrix elements whose values differ."""
    labels = {flavour: i for i, group in enumerate(data.equivalent or []) for flavour in group}
    groups = defaultdict(list)
    for block, values in data.values.items():
        indices = range(values.shape[1])
        block_labels = tuple(labels.get((block, a), (block, a)) for a in indices)
        for a, b in product(indices, repeat=2):
            # A symmetry may change the phase of an off-diagonal element. G0 then differs too.
            phase = block if data.weiss is None else data.weiss[block][:, a, b].tobytes()
            groups[block_labels[a] if a == b else (block_labels, a, b, phase)].append((block, a, b))
    return [group for group in groups.values() if _count_distinct(data.values, group) > 1]


def _count_distinct(blocks: Blocks, group: list[_Element]) -> int:
    return len({blocks[block][:, a, b].tobytes() for block, a, b in group})


def _average_elements(
    blocks: dict[str, np.ndarray], groups: list[list[_Element]], factors: list[float] | None = None
) -> dict[str, np.ndarray]:
    averaged = {block: np.array(values) for block, values in blocks.items()}
    for index, group in enumerate(groups):
        if all(block in blocks for block, _, _ in group):
            mean = np.mean([blocks[block][..., a, b] for block, a, b in group], axis=0)
            for block, a, b in group:
                averaged[block][..., a, b] = mean * (factors[index] if factors else 1)
    return averaged


def average_equivalent(data: MatsubaraData) -> MatsubaraData:
    """Return `data` with the mean of each group of ``data.equivalent`` in place of its members."""
    groups = _group_elements(data) if data.equivalent else []
    if not groups:
        return data
    changes: dict[str, object] = {
        name: _average_elements(getattr(data, name), groups)
        for name in ("sigma", "green", "weiss")
        if getattr(data, name)
    }
    if data.error is not None:
        errors = {block: np.asarray(data.get_element_error(block)) for block in data.error}
        factors = [_count_distinct(data.values, group) ** -0.5 for group in groups]
        changes["error"] = _average_elements(errors, groups, factors)
    if data.green_error:
        changes["green_error"] = dict.fromkeys(data.values, np.mean([*data.green_error.values()]))
    if data.moments is not None:
        constants, weights = (
            _average_elements(
                {b: moment for b, pair in data.moments.items() if (moment := pair[k]) is not None},
                groups,
            )
            for k in (0, 1)
        )
        changes["moments"] = {b: (constants.get(b), weights.get(b)) for b in data.moments}
    return replace(data, **changes)  # type: ignore[arg-type]
