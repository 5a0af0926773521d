r"""The positive semidefinite spectrum that fits the data and is nearest to a default model.

The distance is that of Bures, :math:`\min \|B - B_0\|^2` over all factors of :math:`\rho = B B^+`
and :math:`\rho_0 = B_0 B_0^+`. It is independent of the basis and, for small changes of a scalar
spectrum, proportional to the relative entropy. The minimum of chi^2 / 2 + alpha * distance is
:math:`\rho = R \rho_0 R` with :math:`R = (1 + M)^{-1}`, where M is linear in a few dual variables.
Newton's method finds them from a convex problem.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from ...util.arrays import Matrix, Real

#: The evidence averages over these weights of the distance, for spectra of unit weight.
MAX_ALPHA = 3e5
_ALPHAS = np.geomspace(30, MAX_ALPHA, 9)
_MAX_NEWTON_STEPS = 8
_MAX_START_COUNT = 8
#: Newton's method has converged when a step would change chi^2 by less than about this.
_CONVERGED_CHI2 = 1.0
#: One step multiplies the trace of R by at most this factor.
_MAX_GROWTH = 4.0
#: Samples take this many linear steps, with this weight of the distance.
_SAMPLE_STEP_COUNT = 3
_SAMPLE_ALPHA = 1e3
#: They get this fraction of the noise, since the spread of the proposals already contains some.
_SAMPLE_NOISE = 0.5


@dataclass(frozen=True, eq=False)
class MatrixSystem:
    """Data as linear functions of the components tr(E rho) of a matrix spectrum, with unit noise.

    Attributes
    ----------
    generators : (n_components, n, n) array
        Orthonormal Hermitian matrices E.
    kernels : (n_components, rank, n_nodes) array
    targets : (n_components, rank) array
    """

    generators: Matrix
    kernels: Real
    targets: Real

    def compute_residual(self, weights: Matrix) -> Real:
        """Return the (..., n_components, rank) misfit of (..., n_nodes, n, n) `weights`."""
        components = get_components(weights, self.generators).swapaxes(-1, -2)
        return (self.kernels @ components[..., None])[..., 0] - self.targets

    def compute_multipliers(self, dual: Real) -> Matrix:
        """Return the (..., n_nodes, n, n) matrices M of (..., n_components, rank) `dual`."""
        components = (dual[..., None, :] @ self.kernels)[..., 0, :]
        return np.tensordot(components.swapaxes(-1, -2), self.generators, 1)

    def compute_response(self, resolvent: Matrix, weights: Matrix) -> Real:
        """Return minus the derivative of the flattened residual by the dual variables."""
        count, rank, node_count = self.kernels.shape
        rows = []
        for generator, kernel in zip(self.generators, self.kernels, strict=True):
            coupling = 2 * get_components(resolvent @ generator @ weights, self.generators)
            rows.append(kernel @ (coupling.T[:, None] * self.kernels).reshape(-1, node_count).T)
        return np.reshape(rows, (count * rank, -1))


def get_components(matrices: Matrix, generators: Matrix) -> Real:
    """Return Re tr(E M) as (..., n_components), for (..., n, n) `matrices` M and `generators` E."""
    return np.tensordot(matrices, generators.conj(), ((-2, -1), (1, 2))).real


def _solve_damped(response: Real, alpha: float, right_side: Real) -> Real:
    return np.linalg.solve(response + np.diag(alpha + 1e-14 * response.diagonal()), right_side)


def choose_alpha(system: MatrixSystem, default: Matrix) -> float:
    """Return the alpha of greatest evidence, for the fit linearised about `default`.

    It is small if the data contradict `default`.
    """
    response = system.compute_response(np.eye(default.shape[-1]), default)
    eigenvalues, vectors = np.linalg.eigh(response)
    variances = 1 + np.maximum(eigenvalues, 0) / _ALPHAS[:, None]
    projections = system.compute_residual(default).ravel() @ vectors
    costs = (projections**2 / variances + np.log(variances)).sum(1) / 2
    return float(np.exp(softmax(-costs) @ np.log(_ALPHAS)))


def _evaluate_dual(
    system: MatrixSystem, default: Matrix, dual: Real, alpha: float
) -> tuple[float, Matrix]:
    """Return the dual cost in units of chi^2 / 2, and R. The cost is infinite unless R > 0."""
    inverse = np.eye(default.shape[-1]) + system.compute_multipliers(dual)
    try:
        np.linalg.cholesky(inverse)
    except np.linalg.LinAlgError:
        return np.inf, inverse
    resolvent = np.linalg.inv(inverse)
    cost = np.vdot(resolvent, default).real + np.vdot(dual, system.targets + alpha * dual / 2)
    return alpha * cost, resolvent


def _take_newton_step(
    system: MatrixSystem, default: Matrix, dual: Real, alpha: float
) -> tuple[Real, float]:
    """Return the next dual variables, and the size of the gradient before the step, as a chi^2."""
    cost, resolvent = _evaluate_dual(system, default, dual, alpha)
    weights = resolvent @ default @ resolvent
    gradient = (system.compute_residual(weights) - alpha * dual).ravel()
    step = _solve_damped(system.compute_response(resolvent, weights), alpha, gradient)
    traces = np.einsum("jaa->j", resolvent).real
    for fraction in 0.5 ** np.arange(25):
        trial = dual + fraction * step.reshape(dual.shape)
        trial_cost, resolvent = _evaluate_dual(system, default, trial, alpha)
        # Limiting the growth of R keeps the iterate away from the edge of the domain.
        is_gradual = (np.einsum("jaa->j", resolvent).real < _MAX_GROWTH * traces).all()
        if trial_cost < cost + 1e-13 * alpha and is_gradual:
            return trial, float(gradient @ gradient)
    return dual, 0.0


def apply_transform(transform: Matrix, weights: Matrix) -> Matrix:
    """Return T `weights` T^+ for each matrix T of `transform`."""
    return transform @ weights @ transform.conj().swapaxes(-1, -2)


def fit_spectrum(system: MatrixSystem, default: Matrix, alpha: float) -> Matrix:
    """Return the (n_nodes, n, n) transform that takes `default` to the fit.

    Newton's method is slow where the data need much more weight than `default` has. It then
    starts again, with its last iterate as the default model.
    """
    transform = np.eye(default.shape[-1])
    for _ in range(_MAX_START_COUNT):
        current = apply_transform(transform, default)
        dual = np.zeros_like(system.targets)
        for _ in range(_MAX_NEWTON_STEPS):
            dual, chi2 = _take_newton_step(system, current, dual, alpha)
            if chi2 < _CONVERGED_CHI2:
                break
        transform = _evaluate_dual(system, current, dual, alpha)[1] @ transform
        if chi2 < _CONVERGED_CHI2:
            break
    return transform


def fit_samples(system: MatrixSystem, answer: Matrix, samples: Matrix, rng: Generator) -> Matrix:
    """Move (m, n_nodes, n, n) `samples` towards the Matsubara values of `answer` plus new noise."""
    identity = np.eye(answer.shape[-1])
    noise = _SAMPLE_NOISE * rng.normal(size=(len(samples), *system.targets.shape))
    targets = system.compute_residual(answer) + noise
    response = system.compute_response(identity, samples.mean(0))
    for _ in range(_SAMPLE_STEP_COUNT):
        residuals = (system.compute_residual(samples) - targets).reshape(len(samples), -1)
        steps = _solve_damped(response, _SAMPLE_ALPHA, residuals.T).T
        changes = system.compute_multipliers(steps.reshape(targets.shape))
        changes /= np.maximum(1, 2 * np.linalg.norm(changes, axis=(-2, -1), keepdims=True))
        samples = apply_transform(identity - changes, samples)
    return samples
