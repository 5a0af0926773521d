r"""Predicted sizes of the surpluses that a combination has not computed.

.. math:: |D(k)| \approx c_A \prod_{a \in A} d_a(k_a)

A is the set of channels above the base level, and d_a measures what the last site of channel a
changes. The coupling c_A depends on the physics, so it is the root mean square of the known
surpluses with the same A, with most weight on the nearest.
"""

import numpy as np

from ...util.arrays import Integer, Real

#: The level of each channel.
Index = tuple[int, ...]

# All are calibrated with tests/benchmarks/ed/multiorbital.py.
#: A known surplus counts in a prediction with this factor for each step between their indices.
_STEP_WEIGHT = 0.7
#: Each further enlarged channel changes the coupling by up to this multiple of the last change.
_COUPLING_MARGIN = 2.0
#: Without such a change, the coupling falls by at least this multiple of the largest distance.
_SATURATION_FACTOR = 2.0


def predict_surpluses(
    norms: dict[Index, Real], distances: list[Real], base: int
) -> dict[Index, Real]:
    """Return the predicted (N,) norms of the surpluses, known or not, but for those that vanish.

    Parameters
    ----------
    norms : dict
        The (N,) norms of the known surpluses, without that of the base.
    distances : list of arrays
        For each channel, from level `base` + 1 on, the distance of its fit from the one before.
        Surpluses are predicted up to these levels.
    base : int
    """
    steps = np.indices([len(values) + 1 for values in distances]).reshape(len(distances), -1).T[1:]
    steps = steps[_multiply_distances(distances, steps) > 0]
    indices = list(map(tuple, (steps + base).tolist()))
    samples = np.array([row for row, index in enumerate(indices) if index in norms], int)
    if not len(samples):
        return {}
    known = np.array([norms[indices[row]] for row in samples]) + 1e-100
    by_distance = _apply_product_model(steps, samples, known, distances)
    # The effect of a site can be far from proportional to its distance, as when it acts as a
    # magnetic field. So predict again, with each channel's own surpluses as its d_a.
    effects = by_distance.max(axis=1)
    effects[samples] = known.max(axis=1)
    measured_distances: list[Real] = [np.zeros(len(values)) for values in distances]
    for row in np.flatnonzero(np.count_nonzero(steps, axis=1) == 1):
        measured_distances[steps[row].argmax()][steps[row].max() - 1] = effects[row]
    by_effect = _apply_product_model(steps, samples, known, measured_distances)
    return dict(zip(indices, np.maximum(by_distance, by_effect), strict=True))


def _multiply_distances(distances: list[Real], steps: Integer) -> Real:
    factors = [
        np.append(1, values)[column] for values, column in zip(distances, steps.T, strict=True)
    ]
    return np.prod(factors, axis=0)


def _apply_product_model(
    steps: Integer, samples: Integer, known: Real, distances: list[Real]
) -> Real:
    """Return the (n, N) norms at the (n, d) `steps` above the base, from `known` at `samples`."""
    products = _multiply_distances(distances, steps) + 1e-100
    couplings = known / products[samples, None]
    supports = steps > 0
    orders = supports.sum(axis=1)
    # Where no surplus has the same channels, those with the largest subset stand in.
    is_subset = (supports[samples] <= supports[:, None]).all(axis=2)
    deficits = np.where(is_subset, orders[:, None] - orders[samples], len(distances))
    deficit = deficits.min(axis=1)
    step_counts = np.abs(steps[:, None] - steps[samples]).sum(axis=2)
    weights = (deficits == deficit[:, None]) * _STEP_WEIGHT**step_counts
    squares = weights @ couplings**2 / weights.sum(axis=1)[:, None]
    # The surpluses with one step in each of their channels show how the coupling changes.
    highest = orders[samples].max()
    is_corner = steps[samples].max(axis=1) == 1
    last, previous = (
        couplings[is_corner & (orders[samples] == order)].max(initial=0)
        for order in (highest, highest - 1)
    )
    default_ratio = 1 / max(1, _SATURATION_FACTOR * max(map(max, distances)))
    ratio = _COUPLING_MARGIN * last / previous if previous > 1e-50 else default_ratio
    return np.sqrt(squares) * (products * ratio**deficit)[:, None]
