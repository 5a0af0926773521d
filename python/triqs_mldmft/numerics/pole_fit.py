"""Least-squares fit of a few causal poles to Matsubara values. Importing this loads numba.

The parameters are the constant, asinh of each energy, and a square root of each weight.
"""

import numpy as np

from ..util.arrays import Complex, Real
from ..util.jit import jit_compile


@jit_compile
def _linearise_residual(
    y: Real, values: Complex, root_weights: Real, parameters: Real, rows: Real
) -> float:
    """Fill `rows` with the Jacobian and, last, the residual; real parts first. Return the cost."""
    pole_count = len(parameters) // 2
    node_count = len(y)
    residual = rows[-1]
    for j in range(node_count):
        rows[0, j] = root_weights[j]
        rows[0, node_count + j] = 0.0
        residual[j] = root_weights[j] * (parameters[0] - values[j].real)
        residual[node_count + j] = -root_weights[j] * values[j].imag
    for k in range(1, pole_count + 1):
        energy = np.sinh(parameters[k])
        cosh = np.sqrt(1 + energy * energy)
        weight = parameters[pole_count + k] ** 2 * cosh
        for j in range(node_count):
            lorentzian = 1 / (energy * energy + y[j] * y[j])
            real = -energy * lorentzian
            imag = -y[j] * lorentzian
            scaled = root_weights[j] * weight
            slope = 2 * root_weights[j] * parameters[pole_count + k] * cosh
            residual[j] += scaled * real
            residual[node_count + j] += scaled * imag
            rows[k, j] = scaled * (cosh * (real * real - imag * imag) + energy / cosh * real)
            rows[k, node_count + j] = scaled * (cosh * 2 * real * imag + energy / cosh * imag)
            rows[pole_count + k, j] = slope * real
            rows[pole_count + k, node_count + j] = slope * imag
    cost = 0.0
    for j in range(2 * node_count):
        cost += residual[j] ** 2
    return cost


@jit_compile
def _factorise_normal_matrix(rows: Real, first: int, damping: float, factor: Real) -> None:
    """Fill `factor` with the Cholesky factor of J J^T + `damping`, from parameter `first` on."""
    for i in range(first, len(factor)):
        for k in range(first, i + 1):
            total = 0.0
            for j in range(rows.shape[1]):
                total += rows[i, j] * rows[k, j]
            if i == k:
                total = total * (1 + 1e-14) + damping
            for j in range(first, k):
                total -= factor[i, j] * factor[k, j]
            factor[i, k] = np.sqrt(max(total, damping)) if i == k else total / factor[k, k]


@jit_compile
def _solve_normal_equations(
    rows: Real, first: int, factor: Real, residual: Real, step: Real
) -> float:
    """Fill `step` with the damped Gauss-Newton step for `residual`. Return its squared length."""
    for i in range(first, len(step)):
        total = 0.0
        for j in range(len(residual)):
            total += rows[i, j] * residual[j]
        for k in range(first, i):
            total -= factor[i, k] * step[k]
        step[i] = total / factor[i, i]
    length = 1e-300
    for i in range(len(step) - 1, first - 1, -1):
        for k in range(i + 1, len(step)):
            step[i] -= factor[k, i] * step[k]
        step[i] /= factor[i, i]
        length += step[i] ** 2
    return length


@jit_compile
def _apply_step(
    parameters: Real,
    step: Real,
    fraction: float,
    is_symmetric: bool,
    max_position: float,
    result: Real,
) -> None:
    """Set `result` to `parameters` minus a `fraction` of `step`."""
    pole_count = len(parameters) // 2
    result[0] = parameters[0] - fraction * step[0]
    for k in range(1, pole_count + 1):
        shift = step[k]
        change = step[pole_count + k]
        if is_symmetric:
            mirror_index = pole_count + 1 - k
            shift = (shift - step[mirror_index]) / 2
            change = (change + step[pole_count + mirror_index]) / 2
        result[k] = min(max(parameters[k] - fraction * shift, -max_position), max_position)
        result[pole_count + k] = parameters[pole_count + k] - fraction * change


@jit_compile
def fit_poles_levenberg_marquardt(
    y: Real,
    values: Complex,
    root_weights: Real,
    constant: float,
    energies: Real,
    weights: Real,
    free_constant: bool,
    is_symmetric: bool,
    max_steps: int,
    min_gain: float,
) -> tuple[float, Real, Real, float]:
    r"""Minimise :math:`\sum_j r_j^2 |C + \sum_p w_p / (i y_j - \epsilon_p) - f_j|^2` from a start.

    Parameters
    ----------
    y : (n_y,) array
        Frequencies in units of pi T.
    values : (n_y,) array
    root_weights : (n_y,) array
        :math:`r_j`, normalised so that a cost of 1 is no fit at all.
    constant : float
    energies, weights : (n_poles,) arrays
    free_constant : bool
    is_symmetric : bool
        Keep pole p the mirror image of pole n_poles - 1 - p.
    max_steps : int
    min_gain : float
        Iteration stops once steps lower the cost by less than this fraction. If it is zero, all
        steps are taken and none is tested, so the result is a smooth function of the input.

    Returns
    -------
    constant, energies, weights, cost
    """
    pole_count = len(energies)
    size = 2 * pole_count + 1
    parameters = np.empty(size)
    step = np.zeros(size)
    trial = np.empty(size)
    # Fit in units of the largest pole, so that one damping suits energies and weights alike.
    unit = 1e-150
    for k in range(pole_count):
        parameters[1 + k] = np.arcsinh(energies[k])
        parameters[1 + pole_count + k] = np.sqrt(weights[k] / np.cosh(parameters[1 + k]))
        unit = max(unit, parameters[1 + pole_count + k])
    parameters[0] = constant / unit**2
    for k in range(pole_count):
        parameters[1 + pole_count + k] /= unit
    scaled_values = np.empty(len(y), np.complex128)
    scaled_weights = np.empty(len(y))
    for j in range(len(y)):
        scaled_values[j] = values[j] * unit**-2
        scaled_weights[j] = root_weights[j] * unit**2
    rows = np.empty((size + 1, 2 * len(y)))
    trial_rows = np.empty((size + 1, 2 * len(y)))
    factor = np.empty((size, size))
    first = 0 if free_constant else 1
    max_position = np.arcsinh(2 * y[-1] + 1e3)  # On the mesh, a pole beyond this is a constant.
    cost = _linearise_residual(y, scaled_values, scaled_weights, parameters, rows)
    inverse_damping = 1.0
    slow_steps = 0
    for _ in range(max_steps):
        damping = cost / inverse_damping + (1e-300 if min_gain else 1e-14)
        _factorise_normal_matrix(rows, first, damping, factor)
        length = _solve_normal_equations(rows, first, factor, rows[-1], step)
        _apply_step(parameters, step, 1.0, is_symmetric, max_position, trial)
        # The minima of this cost are narrow and curved, so add a second-order correction.
        _linearise_residual(y, scaled_values, scaled_weights, trial, trial_rows)
        nonlinear_part = trial_rows[-1]
        for i in range(size + 1):
            change = parameters[i] - trial[i] if i < size else -1.0
            for j in range(len(nonlinear_part)):
                nonlinear_part[j] += change * rows[i, j]
        correction_length = _solve_normal_equations(rows, first, factor, nonlinear_part, step)
        fraction = 1 / (1 + 4 * correction_length / length)
        _apply_step(trial, step, fraction, is_symmetric, max_position, trial)
        trial_cost = _linearise_residual(y, scaled_values, scaled_weights, trial, trial_rows)
        if not min_gain or trial_cost < cost:
            slow_steps = slow_steps + 1 if trial_cost > cost * (1 - min_gain) else 0
            parameters, trial = trial, parameters
            rows, trial_rows = trial_rows, rows
            cost = trial_cost
            inverse_damping = (
                min(3 * inverse_damping, 1e8) if min_gain else min(2 * inverse_damping, 10.0)
            )
        else:
            inverse_damping /= 4
        if min_gain and (slow_steps > 2 or cost < 1e-26 or inverse_damping < 1e-18):
            break
    new_energies = np.empty(pole_count)
    new_weights = np.empty(pole_count)
    for k in range(pole_count):
        new_energies[k] = np.sinh(parameters[1 + k])
        new_weights[k] = (parameters[1 + pole_count + k] * unit) ** 2 * np.cosh(parameters[1 + k])
    return parameters[0] * unit**2, new_energies, new_weights, cost
