"""Least-squares fits of causal poles to matrix-valued functions on the imaginary axis."""

import numpy as np
from scipy.linalg import lapack

from ..poles import Poles
from ..util.arrays import Complex, Matrix, Real

#: Singular values below this fraction of the largest are left out of a first-order update.
_LINEAR_CUTOFF = 1e-7


def split_hermitian_parts(values: Complex) -> tuple[Complex, Complex]:
    """Return the (n_y, n, n) parts of `values` that come from real and from imaginary residues.

    ``values = symmetric + 1j * antisymmetric``, and the second part is zero for a real problem.
    """
    transposed = values.swapaxes(1, 2)
    return (values + transposed) / 2, (values - transposed) / 2j


def _make_hermitian_basis(size: int, is_complex: bool) -> Matrix:
    """Return a (count, size, size) basis of the symmetric or of the hermitian matrices."""
    units = np.eye(size * size).reshape(size, size, size, size)
    upper = units[np.triu_indices(size)]
    strictly_upper = units[np.triu_indices(size, 1)]
    parts: list[Matrix] = [upper + upper.swapaxes(1, 2)]
    if is_complex:
        parts.append(1j * (strictly_upper - strictly_upper.swapaxes(1, 2)))
    return np.concatenate(parts)


def fit_matrix_poles(
    y: Real,
    values: Complex,
    root_weights: Real,
    start: Poles,
    *,
    free_constant: bool,
    max_steps: int,
    min_gain: float,
    target_cost: float = 1e-26,
) -> tuple[Poles, float]:
    r"""Minimise :math:`\sum_j r_j^2 \| f(i y_j) - f_j \|^2` by Levenberg-Marquardt iteration.

    Parameters
    ----------
    y : (n_y,) array
        Positive, ascending frequencies.
    values : (n_y, n, n) array
    root_weights : (n_y,) array
        :math:`r_j`.
    start : Poles
        The result has as many poles of rank one, and is complex if these amplitudes are.
    free_constant : bool
    max_steps : int
    min_gain : float
        Iteration stops after three steps that each lower the cost by less than this fraction.
    target_cost : float
        Iteration also stops at this cost.

    Returns
    -------
    poles : Poles
    cost : float
    """
    size, pole_count = start.amplitudes.shape
    is_complex = np.iscomplexobj(start.amplitudes)
    phases = np.array([1, 1j] if is_complex else [1])
    constants = _make_hermitian_basis(size, is_complex)[: size * size if free_constant else 0]
    # A real function is symmetric, so its upper triangle is enough.
    rows, columns = np.indices((size, size)).reshape(2, -1) if is_complex else np.triu_indices(size)
    multiplicities = np.where((rows == columns) | is_complex, 1, 2)
    factors = root_weights[:, None] * np.sqrt(multiplicities)
    unit = y[0]
    max_position = np.arcsinh(2 * y[-1] / unit + 1e3)

    def flatten_residual(poles: Poles) -> Real:
        residual = (poles(1j * y) - values)[:, rows, columns] * factors
        return np.ascontiguousarray(residual).view(float).ravel()

    def compute_jacobian(poles: Poles) -> Real:
        """Variables: asinh of the energies, amplitudes over the root of cosh, and the constant."""
        stretches = np.hypot(unit, poles.energies)
        propagators = 1 / (1j * y - poles.energies[:, None])
        left = poles.amplitudes.T[:, rows]
        right = poles.amplitudes.T[:, columns].conj()
        slopes = (
            stretches[:, None] * propagators**2
            + (poles.energies / stretches)[:, None] * propagators
        )
        by_energy = slopes[:, :, None] * (left * right)[:, None]
        units = np.eye(size)[:, None] * phases[:, None]  # (flavour, phase, index)
        changes = (
            units[..., rows] * right[:, None, None]
            + units[..., columns].conj() * left[:, None, None]
        )
        scaled = propagators * np.sqrt(stretches * unit)[:, None]
        by_amplitude = scaled[:, None, None, :, None] * changes[:, :, :, None]
        by_constant = np.broadcast_to(
            unit * constants[:, None, rows, columns], (len(constants), *factors.shape)
        )
        parts = [by_energy, by_amplitude.reshape(-1, *factors.shape), by_constant]
        jacobian = np.ascontiguousarray(np.concatenate(parts) * factors)
        return jacobian.view(float).reshape(len(jacobian), -1)

    def apply_step(poles: Poles, step: Real) -> Poles:
        shifts, changes, offsets = np.split(step, [pole_count, len(step) - len(constants)])
        positions = np.clip(np.arcsinh(poles.energies / unit) + shifts, -max_position, max_position)
        variables = poles.amplitudes / np.sqrt(np.hypot(unit, poles.energies) * unit)
        variables = variables + (changes.reshape(pole_count, size, -1) @ phases).T
        constant = poles.constant + unit * np.tensordot(offsets, constants, 1)
        return Poles(
            constant, unit * np.sinh(positions), variables * unit * np.sqrt(np.cosh(positions))
        )

    poles = start
    residual = flatten_residual(poles)
    cost = float(residual @ residual)
    damping_factor = 1.0
    slow_steps = 0
    is_new_point = True
    for _ in range(max_steps):
        if cost <= target_cost or slow_steps > 2 or damping_factor > 1e18:
            break
        if is_new_point:
            jacobian = compute_jacobian(poles)
            normal_matrix = jacobian @ jacobian.T
        damping = damping_factor * cost + 1e-14 * normal_matrix.diagonal()
        factor = lapack.dpotrf(normal_matrix + np.diag(damping))[0]
        step = -lapack.dpotrs(factor, jacobian @ residual)[0]
        # The minima of this cost are narrow and curved, so add a second-order correction.
        nonlinear_part = flatten_residual(apply_step(poles, step)) - residual - step @ jacobian
        correction = -lapack.dpotrs(factor, jacobian @ nonlinear_part)[0]
        correction /= 1 + 4 * (correction @ correction) / (step @ step + 1e-300)
        trial = apply_step(poles, step + correction)
        trial_residual = flatten_residual(trial)
        trial_cost = float(trial_residual @ trial_residual)
        is_new_point = trial_cost < cost
        if is_new_point:
            slow_steps = slow_steps + 1 if trial_cost > cost * (1 - min_gain) else 0
            poles = trial
            residual = trial_residual
            cost = trial_cost
        damping_factor = max(damping_factor / 3, 1e-8) if is_new_point else 4 * damping_factor
    return poles, cost


def perturb_poles(poles: Poles, y: Real, change: Complex, root_weights: Real) -> Poles:
    """Return `poles` plus a small `change`, by a first-order update that stays causal.

    The update is linear in `change`, so a perturbation of any small size survives it.

    Parameters
    ----------
    poles : Poles
        An (n, n) function, typically diagonal.
    y : (n_y,) array
    change : (n_y, n, n) array
        Values at i `y`.
    root_weights : (n_y,) array
        The square roots of the least-squares weights.
    """
    size, pole_count = poles.amplitudes.shape
    is_complex = np.iscomplexobj(poles.amplitudes) or split_hermitian_parts(change)[1].any()
    # f = C + V g V^+ changes by L dH R, where dH is that of the one-body matrix of level and sites.
    # The scales give a pole at any energy the same weight in the least-norm solution.
    scales = np.sqrt(np.hypot(y[0], poles.energies))
    propagators = scales / (1j * y[:, None] - poles.energies)
    level_scale = np.sqrt(np.abs(poles(1j * y[:1]) - poles.constant).max() + y[0])
    identity = np.broadcast_to(level_scale * np.eye(size), (len(y), size, size))
    left = np.concatenate([identity, poles.amplitudes * propagators[:, None]], axis=2)
    right = np.concatenate([identity, poles.amplitudes.conj() * propagators[:, None]], axis=2)
    # Row (node, a, b) of the map is Tr(dH K), so the least-norm dH sums hermitian parts of K.
    kernels = np.einsum("y,yap,ybq->yabpq", root_weights, left, right).reshape(
        -1, size + pole_count, size + pole_count
    )
    kernels = np.concatenate([kernels, -1j * kernels])
    kernels = (kernels + kernels.conj().swapaxes(1, 2)) / 2
    matrix = (kernels.conj().view(float) if is_complex else kernels.real).reshape(len(kernels), -1)
    target = (change * root_weights[:, None, None]).ravel()
    solution = np.linalg.lstsq(matrix, np.concatenate([target.real, target.imag]), _LINEAR_CUTOFF)[
        0
    ]
    update = (solution.view(complex) if is_complex else solution).reshape(kernels.shape[1:])
    all_scales = np.concatenate([np.full(size, level_scale), scales])
    hamiltonian = poles.make_hamiltonian() + all_scales[:, None] * update * all_scales
    energies, vectors = np.linalg.eigh(hamiltonian[size:, size:])
    return Poles(hamiltonian[:size, :size], energies, hamiltonian[:size, size:] @ vectors)
