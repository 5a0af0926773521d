"""Discrete baths fitted to a matrix-valued hybridisation function."""

import numpy as np

from ..numerics.causal import interpolate_poles
from ..numerics.matrix_pole_fit import fit_matrix_poles, split_hermitian_parts
from ..numerics.matsubara import Quadrature
from ..poles import Poles
from ..util.arrays import Complex, Matrix
from .scalar import MAX_GUESS_COST_RATIO, BathFitProblem, compute_node_weights

#: The most steps and the least relative gain: to compare initial guesses, and to finish the best.
_SEARCH_LIMITS = {"max_steps": 25, "min_gain": 1e-2}
_FINAL_LIMITS = {"max_steps": 300, "min_gain": 1e-4}


class MatrixBathFitProblem:
    """A matrix-valued function to be fitted with sites that each couple to all its flavours.

    The parameters and the weights are those of `BathFitProblem`, with (n_nodes, n, n) `values`.
    Fits are `Poles` in the input's energy unit.
    """

    def __init__(
        self, rule: Quadrature, values: Complex, unit: float, *, weiss: bool, power: float = 1.0
    ) -> None:
        self._rule = rule
        self._values = values
        self._unit = unit
        self._weiss = weiss
        self._power = power
        self._size = values.shape[1]
        antisymmetric = split_hermitian_parts(values)[1]
        self._is_complex = bool(np.abs(antisymmetric).max() > 1e-13 * np.abs(values).max())
        widths = np.abs(values.imag.trace(axis1=1, axis2=2)) / self._size
        self._node_weights = compute_node_weights(rule, widths, weiss, power)
        mean = np.average(values, axis=0, weights=self._node_weights)
        self._level = self._convert_dtype((mean + mean.conj().T) / 2) * weiss
        norm = self._node_weights @ (np.abs(values - self._level) ** 2).sum(axis=(1, 2))
        self._root_weights = np.sqrt(self._node_weights / (norm or 1))
        self._fits = {
            0: (
                Poles(self._level, np.zeros(0), self._convert_dtype(np.zeros((self._size, 0)))),
                1.0,
            )
        }

    def _convert_dtype(self, matrix: Matrix) -> Matrix:
        return matrix.astype(complex) if self._is_complex else matrix.real

    def compute_cost(self, site_count: int) -> float:
        """Return the relative squared distance that the best fit with `site_count` sites leaves."""
        return self._search_fit(site_count)[1]

    def find_bath(self, site_count: int, guess: Poles | None = None) -> Poles:
        """Return the local minimum reached from `guess`, or else the best of several starts."""
        if site_count and guess is not None and guess.amplitudes.shape == (self._size, site_count):
            level = guess.constant / self._unit * self._weiss
            start = Poles(level, guess.energies / self._unit, guess.amplitudes / self._unit)
            poles, cost = self._minimise_cost(start, _FINAL_LIMITS)
            if cost > MAX_GUESS_COST_RATIO * self.compute_cost(site_count):
                poles = self._search_fit(site_count)[0]
        else:
            poles = self._search_fit(site_count)[0]
        order = np.argsort(poles.energies)
        unit = self._unit
        return Poles(
            poles.constant * unit, poles.energies[order] * unit, poles.amplitudes[:, order] * unit
        )

    def _minimise_cost(self, start: Poles, limits: dict) -> tuple[Poles, float]:
        start = Poles(
            self._convert_dtype(start.constant),
            start.energies,
            self._convert_dtype(start.amplitudes),
        )
        return fit_matrix_poles(
            self._rule.nodes,
            self._values,
            self._root_weights,
            start,
            free_constant=self._weiss,
            **limits,
        )

    def _search_fit(self, site_count: int) -> tuple[Poles, float]:
        if site_count not in self._fits:
            starts = [self._fit_diagonal(site_count), *self._interpolate_values(site_count)]
            fits = [self._minimise_cost(start, _SEARCH_LIMITS) for start in starts]
            self._fits[site_count] = self._minimise_cost(
                min(fits, key=lambda fit: fit[1])[0], _FINAL_LIMITS
            )
        return self._fits[site_count]

    def _fit_diagonal(self, site_count: int) -> Poles:
        """Return scalar fits in the eigenbasis of the width, with more sites where it is larger."""
        mean = np.average(self._values, axis=0, weights=self._node_weights)
        basis = np.linalg.eigh(self._convert_dtype((mean - mean.conj().T) / 2j))[1]
        diagonals = np.einsum("ak,yab,bk->ky", basis.conj(), self._values, basis)
        parts = []
        for index, diagonal in enumerate(diagonals):
            problem = BathFitProblem(
                self._rule, diagonal, 1.0, weiss=self._weiss, power=self._power
            )
            parts.append(problem.find_bath((site_count + self._size - 1 - index) // self._size))
        return Poles.direct_sum(parts).transform(basis)

    def _interpolate_values(self, site_count: int) -> list[Poles]:
        """Return the strongest poles of an interpolant, which is exact for a discrete bath."""
        y = self._rule.nodes
        level = np.zeros_like(self._level)
        if self._weiss:  # The hermitian part approaches the level as a series in 1 / y^2.
            tail = self._values[-4:] + self._values[-4:].conj().swapaxes(1, 2)
            series = np.polynomial.polynomial.polyfit(
                (y[-1] / y[-4:]) ** 2, tail.reshape(len(tail), -1) / 2, len(tail) - 1
            )
            level = self._convert_dtype(series[0].reshape(level.shape))
        nodes = np.unique(np.geomspace(1, len(y), 2 + 2 * site_count).round().astype(int)) - 1
        energies, amplitudes = interpolate_poles(
            1j * y[nodes], self._values[nodes] - level, is_complex=self._is_complex
        )
        if len(energies) < site_count:
            return []
        shapes = self._node_weights @ (1 / (y[:, None] ** 2 + energies**2))
        kept = np.argsort(-np.sqrt(shapes) * (np.abs(amplitudes) ** 2).sum(axis=0))[:site_count]
        return [Poles(level, energies[kept], amplitudes[:, kept])]


def make_fit_problem(
    rule: Quadrature, values: Complex, unit: float, *, weiss: bool, power: float = 1.0
) -> BathFitProblem | MatrixBathFitProblem:
    """Return the scalar or the matrix problem for (n_nodes, n, n) `values`."""
    if values.shape[1] == 1:
        return BathFitProblem(rule, values[:, 0, 0], unit, weiss=weiss, power=power)
    return MatrixBathFitProblem(rule, values, unit, weiss=weiss, power=power)
