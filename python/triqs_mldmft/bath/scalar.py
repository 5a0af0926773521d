"""Discrete baths fitted to a hybridisation function (Arsenault et al., supplement Eqs. 4 to 6)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..numerics.matsubara import Quadrature, get_quadrature
from ..poles import Poles
from ..util.arrays import Complex, Real

#: The level, the energies and the weights from which a minimisation starts.
InitialGuess = tuple[float, Real, Real]

# The maximum step count, and the relative gain at which iteration stops.
_SEARCH_LIMITS = (80, 1e-4)
_SINGLE_START_LIMITS = (200, 1e-6)
_FINAL_LIMITS = (2000, 1e-10)
#: A gain of zero takes all steps. The shipped impurity model was trained with this count.
_PROJECTION_LIMITS = (20, 0.0)
#: A fit stays in the local minimum of its guess unless that has this multiple of the best cost.
MAX_GUESS_COST_RATIO = 2
#: Relative squared sizes below these are rounding errors: of iw - 1/G0, and of its asymmetry.
_ROUNDING_COST = 1e-24
_ASYMMETRY_COST = 1e-22


class BathFit(NamedTuple):
    """A level and a bath in units of pi T, and the relative squared distance that they leave."""

    constant: float
    energies: Real
    weights: Real
    cost: float


def compute_node_weights(rule: Quadrature, widths: Real, weiss: bool, power: float) -> Real:
    """Return the (n_nodes,) weights of `BathFitProblem`, from `widths` = abs(Im Delta)."""
    counts = rule.weights * rule.nodes
    return counts / (rule.nodes + 2 * widths) ** 2 if weiss else counts * rule.nodes**-power


class BathFitProblem:
    r"""One function to be fitted, by minimising :math:`\sum_n W_n |\Delta_n - \Delta^{ED}_n|^2`.

    Parameters
    ----------
    rule : Quadrature
    values : (n_nodes,) array
        The function at the nodes of `rule`, in units of pi T.
    unit : float
        pi T.
    weiss : bool
        If false, `values` is a hybridisation and :math:`W_n = \omega_n^{-power}`, as in the paper.
        If true, it is a Weiss field: its level is fitted too, and :math:`W_n` follows the size of
        :math:`G_0`, so that the fit is best at the frequencies that affect the impurity most.
    power : float
    """

    def __init__(
        self, rule: Quadrature, values: Complex, unit: float, *, weiss: bool, power: float = 1.0
    ) -> None:
        self.y = rule.nodes
        self.values = values
        self.unit = unit
        self._weiss = weiss
        self._widths = np.abs(values.imag)
        self._weights = weights = compute_node_weights(rule, self._widths, weiss, power)
        self._level = float(weights @ values.real / weights.sum()) if weiss else 0.0
        variance = (weights * np.abs(values - self._level) ** 2).sum()
        magnitude = weights @ self.y**2 + weights.sum() * self._level**2
        self._norm = variance + _ROUNDING_COST * magnitude
        self._root_weights = np.sqrt(weights / self._norm)
        #: The results of `search_fit`, by site count.
        self._fits = [BathFit(self._level, np.empty(0), np.empty(0), variance / self._norm)]

    @classmethod
    def from_matsubara(
        cls, values_iw: Complex, beta: float, *, weiss: bool, power: float = 1.0
    ) -> BathFitProblem:
        """Return the problem for (n_iw,) values on the Matsubara mesh."""
        rule = get_quadrature(len(values_iw))
        unit = np.pi / beta
        return cls(rule, rule.reduce(values_iw) / unit, unit, weiss=weiss, power=power)

    @cached_property
    def _is_symmetric(self) -> bool:
        asymmetry = self._weights @ (self.values.real - self._level) ** 2
        return bool(asymmetry < _ASYMMETRY_COST * self._norm)

    def make_poles(self, fit: BathFit) -> Poles:
        """Return `fit` in the input's energy unit, sorted by energy."""
        order = np.argsort(fit.energies)
        unit = self.unit
        return Poles.scalar(
            fit.constant * unit, fit.energies[order] * unit, fit.weights[order] * unit**2
        )

    def compute_residual(self, fit: BathFit) -> Complex:
        """Return the (n_nodes,) values minus `fit`."""
        propagators = 1 / (1j * self.y[:, None] - fit.energies)
        return self.values - fit.constant - propagators @ fit.weights

    def project_on_sites(self, site_count: int) -> BathFit:
        """Return a fit that is smooth in the input: a fixed number of steps from a fixed start."""
        return self._run_minimiser(self._make_initial_guess(site_count), False, _PROJECTION_LIMITS)

    def fit_from_one_start(self, site_count: int) -> BathFit:
        """Return a local minimum, which need not be the lowest."""
        return self._minimise_cost(self._make_initial_guess(site_count), _SINGLE_START_LIMITS)

    def search_fit(self, site_count: int) -> BathFit:
        """Return the best fit from several starts, which include the smaller fits plus one site."""
        while len(self._fits) <= site_count:
            starts = [self._make_initial_guess(len(self._fits)), *self._extend_smaller_fits()]
            fits = [self._minimise_cost(start, _SEARCH_LIMITS) for start in starts]
            self._fits.append(min(fits, key=lambda fit: fit.cost))
        return self._fits[site_count]

    def compute_cost(self, site_count: int) -> float:
        """Return the relative squared distance that the best fit with `site_count` sites leaves."""
        return self.search_fit(site_count).cost

    def find_bath(self, site_count: int, guess: Poles | None = None) -> Poles:
        """Return the converged fit, in the input's energy unit.

        It is the local minimum reached from `guess`, unless its cost is at least twice that of
        `search_fit`. This prevents limit cycles in DMFT iteration.
        """
        best = self.search_fit(site_count)
        if not site_count:
            return self.make_poles(best)
        if guess is not None and guess.amplitudes.shape == (1, site_count):
            level = guess.constant.item().real / self.unit if self._weiss else 0.0
            weights = np.abs(guess.amplitudes[0] / self.unit) ** 2
            nearest = self._minimise_cost(
                (level, guess.energies / self.unit, weights), _FINAL_LIMITS
            )
            if nearest.cost < MAX_GUESS_COST_RATIO * best.cost:
                return self.make_poles(nearest)
        return self.make_poles(self._minimise_cost(best[:3], _FINAL_LIMITS))

    def _minimise_cost(self, start: InitialGuess, limits: tuple[int, float]) -> BathFit:
        """Return the local minimum near `start`, symmetric if the function is."""
        constant, energies, weights = start
        order = np.argsort(energies)
        energies = energies[order]
        weights = weights[order]
        if self._is_symmetric:
            constant = self._level
            energies = (energies - energies[::-1]) / 2
            weights = (weights + weights[::-1]) / 2
        return self._run_minimiser((constant, energies, weights), self._is_symmetric, limits)

    def _run_minimiser(
        self, start: InitialGuess, is_symmetric: bool, limits: tuple[int, float]
    ) -> BathFit:
        from ..numerics.pole_fit import fit_poles_levenberg_marquardt

        options = self._weiss, is_symmetric, *limits
        return BathFit(
            *fit_poles_levenberg_marquardt(
                self.y, self.values, self._root_weights, *start, *options
            )
        )

    def _make_initial_guess(self, site_count: int) -> InitialGuess:
        """Space the sites evenly in asinh(energy), over the range where the function is large."""
        importance = self._weights * self._widths**2 + 1e-300
        importance /= importance.sum()
        extent = np.arcsinh(2 * (importance @ self.y**0.5) ** 2)
        energies = np.sinh(np.arange(1 - site_count, site_count, 2) * (1.3 * extent / site_count))
        shapes = self.y[:, None] / (self.y[:, None] ** 2 + energies**2)
        # Each weight is fitted as if its neighbours had the same density, which keeps it positive.
        spacings = np.hypot(1, energies)
        overlaps = (self._weights * self._widths) @ shapes
        densities = overlaps / ((self._weights * (shapes @ spacings)) @ shapes)
        return self._level, energies, densities * spacings

    def _extend_smaller_fits(self) -> Iterator[InitialGuess]:
        """Yield starts for the next size: a smaller fit plus the best site or symmetric pair."""

        def add_sites(fit: BathFit, energies: list[float], weight: float) -> InitialGuess:
            weights = np.append(fit.weights, [weight] * len(energies))
            return fit.constant, np.append(fit.energies, energies), weights

        last = self._fits[-1]
        if not self._is_symmetric:
            energy, weight = self._find_best_site(last, *self._trial_sites)
            yield add_sites(last, [energy], weight)
            return
        if len(self._fits) % 2:
            shape = (self._root_weights / (1j * self.y))[:, None]
            yield add_sites(last, [0.0], self._find_best_site(last, np.zeros(1), shape)[1])
        if len(self._fits) > 1:
            energy, weight = self._find_best_site(self._fits[-2], *self._trial_sites)
            yield add_sites(self._fits[-2], [energy, -energy], weight)

    @cached_property
    def _trial_sites(self) -> tuple[Real, Complex]:
        """Energies for a new site, and their weighted (n_nodes, n_energies) propagators."""
        extent = np.arcsinh(self.y[-1])
        energies = np.sinh(np.linspace(-extent, extent, 2 * int(3 * extent) + 2))
        return energies, self._root_weights[:, None] / (1j * self.y[:, None] - energies)

    def _find_best_site(self, fit: BathFit, energies: Real, shapes: Complex) -> tuple[float, float]:
        """Return the energy and weight of the site that lowers the cost most, to first order."""
        propagators = 1 / (1j * self.y[:, None] - fit.energies)
        constants = np.ones((len(self.y), int(self._weiss)))
        tangents = self._root_weights[:, None] * np.hstack([propagators, propagators**2, constants])
        basis = np.linalg.qr(np.vstack([tangents.real, tangents.imag]))[0]
        stacked = np.vstack([shapes.real, shapes.imag])
        orthogonal = stacked - basis @ (basis.T @ stacked)
        residual = self._root_weights * self.compute_residual(fit)
        slopes = np.concatenate([residual.real, residual.imag]) @ orthogonal
        norms = (orthogonal**2).sum(axis=0) + 1e-6 * (stacked**2).sum(axis=0)
        best = np.argmax(slopes / np.sqrt(norms))
        return energies[best], abs(slopes[best]) / norms[best] / 4
