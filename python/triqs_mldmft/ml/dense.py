"""Keras's dense layer and SiLU activation in NumPy, so that prediction needs no TensorFlow."""

from collections.abc import Mapping

import numpy as np

from ..util.arrays import Real

#: The "kernel" of a dense layer and, if it has one, its "bias".
DenseWeights = Mapping[str, Real]


def apply_dense(weights: DenseWeights, x: Real) -> Real:
    """Return ``x @ kernel + bias``.

    Parameters
    ----------
    weights : mapping
        An (n_inputs, n_outputs) "kernel", and optionally an (n_outputs,) "bias".
    x : (..., n_inputs) array

    Returns
    -------
    (..., n_outputs) array
    """
    if x.ndim > 2:  # one matrix product is faster than a batch of small ones
        return apply_dense(weights, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
    product = x @ weights["kernel"]
    return product + weights["bias"] if "bias" in weights else product


def apply_silu(x: Real) -> Real:
    """Return x / (1 + exp(-x)), in a form that cannot overflow and keeps the dtype of `x`."""
    half = 0.5 * x
    return half * np.tanh(half) + half


def absorb_standardisation(weights: DenseWeights, mean: Real, scale: Real) -> dict[str, Real]:
    """Return the float32 layer that maps x as `weights` maps (x - `mean`) / `scale`.

    `mean` and `scale` are (n_inputs,) arrays, and `weights` must have a bias.
    """
    return {
        "kernel": (weights["kernel"] / scale[:, None]).astype(np.float32),
        "bias": (weights["bias"] - mean / scale @ weights["kernel"]).astype(np.float32),
    }
