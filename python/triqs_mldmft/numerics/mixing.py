"""Fixed-point iteration on complex vectors: Anderson mixing and linear stability analysis."""

from collections.abc import Callable

import numpy as np

from ..util.arrays import Complex, Real

# These constants were chosen by hand on DMFT loops, and no benchmark reproduces them.
#: The number of residual differences in Anderson's least-squares problem.
_HISTORY_LENGTH = 5
#: Relative singular values below this are dropped from that problem.
_MIXING_RCOND = 1e-4
#: The longest reversed step, in units of the residual.
_MAX_REVERSED_STEP = 30
_MAX_POWER_ITERATIONS = 6
_MIN_POWER_ITERATIONS = 3
#: The number of iterates that span the Rayleigh-Ritz subspace.
_SUBSPACE_SIZE = 3
#: Directions of that subspace with a smaller relative singular value hold nonlinearity and noise.
_SUBSPACE_RCOND = 0.05
#: A rate below this is returned after one iteration.
_NEGLIGIBLE_RATE = 0.02
#: The relative accuracy of 1 - rate at which power iteration stops.
_RATE_TOLERANCE = 0.1


class AndersonMixer:
    """Anderson mixing restricted to steps that have a positive inner product with the residual.

    Unrestricted mixing converges to unstable fixed points as well as to stable ones, and stalls
    at a minimum of the residual beyond a saddle-node bifurcation. In both cases its step opposes
    the residual. The history is then shortened, and if that does not help the step is reversed.

    Parameters
    ----------
    weights : (n,) array
        The weight of each component in the norm of the residual.
    """

    def __init__(self, weights: Real) -> None:
        self._weights = weights
        self._images: list[Complex] = []
        self._residuals: list[Real] = []

    def reset_history(self) -> None:
        """Discard all earlier iterates. Call this when the map has changed."""
        self._images = []
        self._residuals = []

    def compute_next_iterate(self, x: Complex, image: Complex, trust_radius: Real) -> Complex:
        """Record that `x` maps to `image`, and return the next input of the map.

        Parameters
        ----------
        x, image : (n,) complex arrays
        trust_radius : (n,) array
            The largest allowed distance of each component of the result from `image`.
        """
        residual = ((image - x) * self._weights).view(float)
        self._images = [*self._images[-_HISTORY_LENGTH:], image]
        self._residuals = [*self._residuals[-_HISTORY_LENGTH:], residual]
        if len(self._images) == 1:
            return image
        for first_index in range(len(self._images) - 1):
            correction = self._compute_correction(first_index)
            if (residual + (correction * self._weights).view(float)) @ residual > 0:
                break
        else:
            length = np.linalg.norm(correction * self._weights) / (np.linalg.norm(residual) or 1)
            correction = (image - x) * np.minimum(_MAX_REVERSED_STEP, length)
        return image + correction / max(1, (np.abs(correction) / trust_radius).max())

    def _compute_correction(self, first_index: int) -> Complex:
        """Return Anderson's correction to the last image, from the history after `first_index`."""
        differences = np.diff(self._residuals[first_index:], axis=0)
        norms = np.linalg.norm(differences, axis=1) + np.finfo(float).tiny
        scaled = np.linalg.lstsq(differences.T / norms, self._residuals[-1], _MIXING_RCOND)[0]
        return -(scaled / norms) @ np.diff(self._images[first_index:], axis=0)


def find_slowest_mode(
    apply_jacobian: Callable[[Complex], Complex], perturbation: Complex, weights: Real
) -> tuple[float, Complex]:
    """Return the largest real part of an eigenvalue of a nearly linear map, and the eigenvector.

    This is power iteration with Rayleigh-Ritz on the last iterates. Unlike Arnoldi's vectors, the
    iterates are steps that plain iteration takes, so the map never receives an unphysical input.

    Parameters
    ----------
    apply_jacobian : function from (n,) to (n,) complex arrays
    perturbation : (n,) complex array
        The first input. All later inputs have its norm.
    weights : (n,) array
        The weight of each component in the norm.
    """
    input_norm = np.linalg.norm(perturbation * weights)
    inputs = [perturbation]
    outputs = []
    rate = np.inf
    for _ in range(_MAX_POWER_ITERATIONS):
        outputs.append(apply_jacobian(inputs[-1]))
        output_norm = np.linalg.norm(outputs[-1] * weights)
        if output_norm < _NEGLIGIBLE_RATE * input_norm:
            return float(output_norm / input_norm), inputs[-1]
        previous_rate = rate
        rate, mode = _compute_ritz_pair(
            np.array(inputs[-_SUBSPACE_SIZE:]), np.array(outputs[-_SUBSPACE_SIZE:]), weights
        )
        is_converged = abs(rate - previous_rate) < _RATE_TOLERANCE * abs(1 - rate)
        if is_converged and len(outputs) >= _MIN_POWER_ITERATIONS:
            break
        inputs.append(outputs[-1] * (input_norm / output_norm))
    return rate, mode


def _compute_ritz_pair(inputs: Complex, outputs: Complex, weights: Real) -> tuple[float, Complex]:
    """Return the rightmost Ritz value and its vector, in the span of the (k, n) `inputs`."""
    left, singular, right = np.linalg.svd((inputs * weights).view(float), full_matrices=False)
    kept = singular > _SUBSPACE_RCOND * singular[0]
    coefficients = (left[:, kept] / singular[kept]).T
    projected = right[kept] @ (coefficients @ (weights * outputs).view(float)).T
    values, vectors = np.linalg.eig(projected)
    index = np.argmax(values.real)
    return float(values[index].real), vectors[:, index].real @ coefficients @ inputs
