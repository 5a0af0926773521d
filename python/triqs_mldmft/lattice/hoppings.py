"""Validation of the hoppings of a tight-binding model, with one orbital per cell or several."""

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..util.arrays import Complex, Integer, Matrix

MAX_HOPPING_RANGE = 40
#: Hoppings beyond that range are dropped if they add up to less than this fraction of the others.
_NEGLIGIBLE_HOPPING_FRACTION = 1e-5
#: The largest accepted difference of H(R) from the adjoint of H(-R), in units of the largest
#: hopping. It allows for the rounding in a text file.
_HERMITICITY_TOLERANCE = 1e-3


def validate_hoppings(displacements: ArrayLike, hoppings: Complex) -> tuple[Integer, Matrix]:
    """Return each R once, with 0 among them, and its exactly hermitian H(R), or raise `InputError`.

    Parameters
    ----------
    displacements : (n_R, dimension) array
        The hoppings of equal rows are added.
    hoppings : (n_R, n, n) complex array
    """
    given = np.asarray(displacements)
    has_shape = given.ndim == 2 and given.shape[:1] == hoppings.shape[:1]
    if not has_shape or not 1 <= given.shape[1] <= 3 or (given % 1).any():
        raise InputError(
            "displacements must be rows of one to three integers, with one hopping for each; "
            f"got shape {given.shape} for {len(hoppings)} hoppings."
        )
    ranges = np.abs(given).max(axis=1)
    sizes = np.abs(hoppings).max(axis=(1, 2))
    if not np.isfinite(hoppings).all() or not sizes[ranges > 0].any():
        raise InputError("hoppings must be finite, and not all zero between different sites.")
    is_too_long = ranges > MAX_HOPPING_RANGE
    if sizes[is_too_long].sum() > _NEGLIGIBLE_HOPPING_FRACTION * sizes[ranges > 0].sum():
        index = np.argmax(sizes * is_too_long)
        raise InputError(
            f"A hopping of size {sizes[index]:.2g} spans {ranges[index]} cells, and the limit is "
            f"{MAX_HOPPING_RANGE}. Remove the hoppings beyond it."
        )

    is_kept = ~is_too_long & (sizes > 0)
    kept = given[is_kept].astype(int)
    # The sorted set is symmetric, so reversing it maps R to -R.
    vectors, indices = np.unique(
        np.vstack([kept, -kept, 0 * kept[:1]]), axis=0, return_inverse=True
    )
    matrices = np.zeros((len(vectors), *hoppings.shape[1:]), complex)
    np.add.at(matrices, indices.ravel()[: len(kept)], hoppings[is_kept])
    adjoints = matrices[::-1].conj().transpose(0, 2, 1)
    differences = np.abs(matrices - adjoints).max(axis=(1, 2))
    if differences.max() > _HERMITICITY_TOLERANCE * sizes[ranges > 0].max():
        raise InputError(
            f"The hoppings are not hermitian: that of R = {vectors[differences.argmax()].tolist()} "
            f"differs by {differences.max():.2g} from the adjoint of that of -R. List both."
        )
    return vectors, (matrices + adjoints) / 2
