"""The network's input: a first fit of the data with a generic default model, and its precision.

The first fit represents the data on one grid, whatever the temperature, the mesh and the noise.
The constants of this module are part of `RECIPE`: a model has to be trained again if one changes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..util.arrays import Complex, Real
from ..util.linalg import multiply_vector_matrix
from . import fit
from .grid import COARSE_GRID, COARSE_NODE_COUNT

RECIPE = "entropy fit of 1/(z + b - S), 16 channels on 192 nodes, version 1"
#: The sign that each channel takes when w becomes -w.
CHANNEL_PARITY = np.array([1, -1, 1, -1, 1, -1, 1, -1, 1, 1, 1, 1, 1, 1, 1, 1], np.float32)
_ENTROPY_WEIGHT = 15.0
_GRID_ACCURACY = 1e-5
#: The width of the default model that biases neither moment. No benchmark reproduces it.
_UNBIASED_WIDTH = 0.57


@dataclass(frozen=True, eq=False)
class Features:
    """The (n, n_nodes, 16) `channels`, and the fit's (n, n_nodes) `spectra` and (n,) numbers."""

    channels: np.ndarray
    spectra: Real
    constant: Real
    weight: Real
    chi2: Real


@cache
def _get_probe_kernel() -> tuple[Complex, Real]:
    """Return points near the real axis and on the imaginary axis, and the kernel there."""
    w = COARSE_GRID.nodes
    z = np.r_[w + 0.08j * np.hypot(w, 0.05), 1j * np.hypot(w, 0.003)]
    return z, np.ascontiguousarray(COARSE_GRID.compute_kernel(z).T).view(float)


def _fit_generic_model(
    data: fit.ReducedData, width: float
) -> tuple[Real, fit.WhitenedSystem, fit.MaxEntResult]:
    """Return the auxiliary shift, the linear system and its fit from a default of this `width`."""
    w = COARSE_GRID.nodes / width
    shift = fit.compute_auxiliary_shift(data)
    system = fit.make_auxiliary_system(data, COARSE_GRID, shift, _GRID_ACCURACY)
    density = np.exp(-w * w / 4) * (1 + 0.1 / np.hypot(w, 0.003)) + 0.01 / (1 + w**4 / 16)
    default = np.tile(density * COARSE_GRID.widths, (len(shift), 1))
    return shift, system, fit.maximise_entropy(system, default, _ENTROPY_WEIGHT)


def estimate_moments(data: fit.ReducedData) -> tuple[float, float]:
    """Return the constant and the weight of the one case in `data`."""
    shift, _, result = _fit_generic_model(data, _UNBIASED_WIDTH)
    constant, spectrum = fit.convert_from_auxiliary(COARSE_GRID, result.weights, shift)
    return constant.item(), spectrum.sum()


def compute_features(data: fit.ReducedData) -> Features:
    """Return the network's input for each case of `data`."""
    w = COARSE_GRID.nodes
    shift, system, result = _fit_generic_model(data, 1.0)
    auxiliary = result.weights
    constant, spectrum = fit.convert_from_auxiliary(COARSE_GRID, auxiliary, shift)
    z, kernel = _get_probe_kernel()
    values = z + (shift - constant)[:, None] - 1 / (auxiliary @ kernel).view(complex)
    real_axis, imaginary_axis = np.split(values, 2, axis=1)
    damped_green = 1 / (z[:COARSE_NODE_COUNT] + 0.6j - real_axis)
    information = multiply_vector_matrix(system.precision, system.matrix**2)
    log_moment_errors = np.log(np.clip(data.moment_errors, 1e-4, 0.3)) / 4 + 1.3
    # The offsets and factors bring each channel to a mean near zero and a spread near one.
    channels = [
        np.log(np.abs(real_axis) * np.hypot(w, 1)),
        np.angle(1j * real_axis),
        -3 * damped_green.imag - 1,
        3 * damped_green.real,
        np.log(np.abs(imaginary_axis) * np.hypot(w, 1)),
        2 * np.angle(1j * imaginary_axis),
        np.sqrt(auxiliary * COARSE_NODE_COUNT) - 1,
        np.linspace(-1.5, 1.5, COARSE_NODE_COUNT),
        np.log(spectrum * COARSE_NODE_COUNT + 1e-4) / 3 + 1,
        np.sqrt(spectrum * COARSE_NODE_COUNT) - 1,
        np.log(information + 1) / 5 - 3.5,
        np.tanh(np.log(np.abs(w) / data.y[:, :1]) / 2),
        np.log(data.y[:, :1]) + 2.5,
        np.log(data.coupling[:, None]) + 1,
        log_moment_errors[:, :1],
        log_moment_errors[:, 1:],
    ]
    stacked = np.clip(np.stack(np.broadcast_arrays(*channels), axis=-1), -8, 8)
    return Features(stacked.astype(np.float32), spectrum, constant, spectrum.sum(1), result.chi2)
