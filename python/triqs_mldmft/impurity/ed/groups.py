"""Matrix functions that are block diagonal in groups of flavours, in any order."""

from collections.abc import Sequence

import numpy as np

from ...numerics.matrix_pole_fit import perturb_poles
from ...poles import Poles
from ...util.arrays import Complex, Integer, Matrix, Real
from .engine.model import Group


def find_groups(is_coupled: Matrix) -> list[Group]:
    """Return the connected sets of indices of a symmetric (N, N) boolean matrix."""
    size = len(is_coupled)
    reachable = np.linalg.matrix_power(is_coupled | np.eye(size, dtype=bool), size)
    return sorted({tuple(np.flatnonzero(row).tolist()) for row in reachable})


def index_flavours(groups: Sequence[Sequence[int]]) -> Integer:
    """Return the (N,) index of the group of each flavour, for `groups` that partition them."""
    indices = np.empty(sum(map(len, groups)), int)
    for index, group in enumerate(groups):
        indices[list(group)] = index
    return indices


def select_group(poles: Poles, group: Sequence[int]) -> Poles:
    """Return the diagonal block of `poles` on `group`, in real arrays if it is real."""
    rows = list(group)
    amplitudes = poles.amplitudes[rows]
    is_used = amplitudes.any(axis=0)
    return Poles(
        drop_zero_imaginary_part(poles.constant[rows][:, rows]),
        poles.energies[is_used],
        drop_zero_imaginary_part(amplitudes[:, is_used]),
    )


def drop_zero_imaginary_part(array: Matrix) -> Matrix:
    """Return `array` with a real dtype if its imaginary part is exactly zero."""
    return array if array.imag.any() else array.real


def join_groups(parts: Sequence[Poles], groups: Sequence[Group]) -> Poles:
    """Return the function that has each of `parts` on the flavours of its group, in their order."""
    order = np.argsort([flavour for group in groups for flavour in group])
    whole = Poles.direct_sum(list(parts))
    return Poles(whole.constant[order][:, order], whole.energies, whole.amplitudes[order])


def perturb_groups(poles: Poles, y: Real, change: Complex, root_weights: Real) -> Poles:
    """Apply `perturb_poles` to each set of coupled flavours, so zeros between them stay exact."""
    is_coupled = poles.amplitudes != 0
    groups = find_groups((is_coupled @ is_coupled.T) | (poles.constant != 0) | change.any(axis=0))
    parts = [
        perturb_poles(select_group(poles, group), y, change[:, group][:, :, group], root_weights)
        for group in groups
    ]
    return join_groups(parts, groups)
