"""A causal function with given moments, from nearly causal values at a few frequencies."""

import numpy as np

from ..poles import Poles
from ..util.arrays import Complex, Matrix, Real
from .causal import interpolate_poles, project_on_poles
from .matrix_pole_fit import fit_matrix_poles, split_hermitian_parts

#: The spacing of the trial poles in asinh(energy / y_0).
_GRID_STEP = 0.1
#: The 1/z moment enters a matrix fit as a value at this multiple of the last frequency.
_MOMENT_NODE = 30.0


def fit_poles_with_moments(
    y: Real, values: Complex, constant: Matrix, weight: Matrix, sensitivities: Real, accuracy: float
) -> Poles:
    """Return the causal function with the given moments that is closest to `values`.

    Parameters
    ----------
    y : (n_y,) array
        Positive, ascending frequencies.
    values : (n_y, n, n) array
        The function minus its constant, at i `y`.
    constant, weight : (n, n) arrays
        The value at infinity, and the coefficient of 1/z.
    sensitivities : (n_y,) array
        The error that a unit misfit makes at each frequency.
    accuracy : float
        The error at which the search stops.
    """
    size = len(constant)
    is_complex = (
        size > 1 and np.abs(split_hermitian_parts(values)[1]).max() > accuracy / sensitivities.max()
    )
    is_complex = is_complex or bool(np.abs(weight.imag).max() > 1e-12 * np.abs(weight).max())
    if not is_complex:
        weight = weight.real
    constant = constant.real if size == 1 else constant
    if not (weight.trace().real > 0 and values.any()):
        return Poles(constant, np.zeros(0), np.zeros((size, 0)))

    def measure_misfit(poles: Poles) -> float:
        return float(
            (np.abs(poles(1j * y) - constant - values).max(axis=(1, 2)) * sensitivities).max()
        )

    def has_full_weight(poles: Poles) -> bool:
        return bool(np.abs(poles.weight - weight).max() <= 1e-9 * np.abs(weight).max())

    interpolant = Poles(constant, *interpolate_poles(1j * y, values, is_complex=is_complex))
    candidates = [interpolant.with_moments(constant, weight)] if len(interpolant.energies) else []
    candidates = list(filter(has_full_weight, candidates))
    if candidates and measure_misfit(candidates[0]) <= accuracy:
        return candidates[0]
    start = _project_diagonal(y, values, weight, sensitivities, interpolant.energies, is_complex)
    candidates.append(start.with_moments(constant, weight))
    best = min(candidates, key=measure_misfit)
    if (size == 1 and accuracy > 1e-7) or measure_misfit(best) <= accuracy:
        return best  # A fixed grid limits the projection to about 1e-7.
    far = _MOMENT_NODE * y[-1]
    refined, _ = fit_matrix_poles(
        np.append(y, far),
        np.concatenate([values, [weight / (1j * far)]]),
        np.append(sensitivities, far / np.abs(weight).max() / 10),
        Poles(
            np.zeros_like(weight),
            best.energies,
            best.amplitudes.astype(weight.dtype if not is_complex else complex),
        ),
        free_constant=False,
        max_steps=200,
        min_gain=1e-2,
        target_cost=accuracy**2,
    )
    return min(best, refined.with_moments(constant, weight), key=measure_misfit)


def _project_diagonal(
    y: Real, values: Complex, weight: Matrix, sensitivities: Real, energies: Real, is_complex: bool
) -> Poles:
    """Return scalar projections in the eigenbasis of `weight`, on a grid plus `energies`."""
    half_count = int(np.arcsinh(y[-1] / y[0] / 5) / _GRID_STEP)
    trial_energies = np.append(
        y[0] * np.sinh(_GRID_STEP * np.arange(-half_count, half_count + 1)), energies
    )
    weights, basis = np.linalg.eigh(weight)
    diagonals = np.einsum("ak,yab,bk->ky", basis.conj(), values, basis)
    parts = [
        Poles.scalar(0, *project_on_poles(y, diagonal, total, sensitivities, trial_energies)[:2])
        for diagonal, total in zip(diagonals, weights, strict=True)
    ]
    return Poles.direct_sum(parts).transform(basis)
