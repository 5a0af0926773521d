"""What the DMFT problems and results for one band and for several share, and their limits."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from numbers import Real as Number
from typing import Any, Self

import numpy as np

from ..accuracy import compute_error
from ..errors import InputError
from ..numerics.matsubara import compute_frequencies
from ..observables import compute_density
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution
from ..util.arrays import Complex, Real

PHASES = ("metal", "insulator")
#: An insulator's density is this close to an integer.
INSULATOR_DOPING = 0.01
#: Im G(iw_0) / Im G(iw_1) tends to 1/3 in a gap and to 1 in a metal. Where band edges overlap at
#: the Fermi level it does so from below, so several bands need this margin.
_MAX_GAP_RATIO = 0.75
#: At an integer density, the mu in a gap is `centre` if the density there is this close.
GAP_DENSITY = 1e-4
#: A requested density this close to an integer differs from it by rounding only.
_INTEGER_TOLERANCE = 1e-12
#: The error of a k sum is largest at the lowest frequencies, of which this many are checked.
K_SUM_FREQUENCY_COUNT = 4
#: A mesh grows up to this size to cover the Hubbard bands. It bounds the run time.
_MAX_EXTENDED_FREQUENCY_COUNT = 4096

# The stated limits. Energies are in units of D.
MAX_FREQUENCY_COUNT = 200_000
MIN_BETA = 1e-6
MAX_BETA = 1e5
MAX_ENERGY = 1e4
#: The smallest density of electrons or of holes. The density is summed to about 1e-9.
MIN_DENSITY = 1e-7


def compute_min_frequency_count(beta: float, energy: float) -> int:
    """Return the number of Matsubara frequencies that extends beyond 3 times `energy`."""
    return 8 + int(beta * energy / 2)


class BaseProblem:
    """What the loop needs of a problem. G and Delta are (n_z,) for one band, else (n_z, n, n).

    Attributes
    ----------
    lattice, beta, u, mu, density, n_iw
        As in `LatticeProblem`.
    orbital_count, flavour_count : int
        The size n of Sigma on the lattice, and the number of spin-orbitals.
    band_level, one_body : (n, n) arrays
        The mean of H(k), and a constant that is added to H(k).
    centre : float
        The mu that is reported in a Mott gap.
    """

    lattice: Any
    beta: float
    mu: float | None
    density: float | None
    n_iw: int
    u: Any
    orbital_count: Any
    flavour_count: Any
    band_level: Any
    one_body: Any
    centre: Any

    def _validate_parameters(self) -> None:
        if (self.mu is None) == (self.density is None):
            raise InputError(
                f"Give exactly one of mu and density, got mu={self.mu} and density={self.density}."
            )
        for name in ("beta", "u", "mu" if self.density is None else "density"):
            value = getattr(self, name)
            if not isinstance(value, Number) or not np.isfinite(float(value)):
                raise InputError(f"{name} must be a finite real number, got {value!r}.")
            object.__setattr__(self, name, float(value))
        self._check_limits()

    def _check_limits(self) -> None:
        unit = self.lattice.D
        max_energy = MAX_ENERGY * unit
        for_band = f" for a band with D = {unit:g}"
        _check_range("beta", self.beta, MIN_BETA / unit, MAX_BETA / unit, for_band)
        _check_range("U", self.u, -max_energy, max_energy, for_band)
        if self.mu is not None:
            mean = self.lattice.mean
            _check_range("mu", self.mu, mean - max_energy, mean + max_energy, for_band)
        if self.density is not None:
            max_density = self.flavour_count - MIN_DENSITY
            _check_range("density", self.density, MIN_DENSITY, max_density, " for both spins")
        if not isinstance(self.n_iw, Integral):
            raise InputError(f"n_iw must be an integer, got {self.n_iw!r}.")
        min_count = compute_min_frequency_count(self.beta, unit)
        at_beta = f" at beta D = {self.beta * unit:g}"
        _check_range("n_iw", self.n_iw, min_count, MAX_FREQUENCY_COUNT, at_beta)

    @cached_property
    def iw(self) -> Complex:
        """The (n_iw,) points i w_n of the mesh."""
        return 1j * compute_frequencies(self.beta, self.n_iw)

    @property
    def half_filled(self) -> bool:
        """Whether this is one band, and the density was given as 1."""
        return self.flavour_count == 2 and self.has_integer_density

    @property
    def has_integer_density(self) -> bool:
        """Whether the density was given as an integer."""
        density = self.density
        return density is not None and abs(self.compute_doping(density)) < _INTEGER_TOLERANCE

    def compute_doping(self, density: float) -> float:
        """Return `density` minus the nearest integer at which a Mott insulator can form."""
        return density - min(max(round(density), 1), self.flavour_count - 1)

    def at_mu(self, mu: float) -> Self:
        """Return the same model at the fixed chemical potential `mu`."""
        return replace(self, mu=mu, density=None)  # type: ignore[type-var]

    def with_mesh(self, min_count: int) -> Self:
        """Return the problem on at least `min_count` frequencies, and enough to cover the bath."""
        unit = self.lattice.D
        extended_count = compute_min_frequency_count(self.beta, unit + abs(self.u) / 3)
        n_iw = max(
            min_count,
            compute_min_frequency_count(self.beta, unit),
            min(extended_count, _MAX_EXTENDED_FREQUENCY_COUNT),
        )
        return replace(self, n_iw=n_iw)  # type: ignore[type-var]

    def make_impurity_problem(self, mu: float, delta_iw: Complex) -> ImpurityProblem:
        """Return the impurity problem with `mu` and the hybridisation, which may be flattened."""
        raise NotImplementedError

    def join_sigma(self, solution: ImpuritySolution) -> Poles:
        """Return the n x n self-energy on the lattice's orbitals."""
        raise NotImplementedError

    def compute_image(
        self, mu: float, sigma: Poles, *, with_density: bool = True
    ) -> tuple[Complex, float]:
        """Return the lattice's hybridisation on the mesh, and its density or NaN."""
        raise NotImplementedError

    def make_result(self, mu: float, solution: ImpuritySolution) -> Any:
        """Return the result with the Sigma of `solution`, and the lattice's bath and density."""
        raise NotImplementedError

    def evaluate_green(self, z: Complex, mu: float, sigma: Poles) -> Complex:
        """Return the local G at any (n_z,) points `z` of the upper half plane."""
        raise NotImplementedError

    def sum_density(self, green: Complex) -> float:
        """Return the density of all flavours, from G at the frequencies of `DENSITY_NODES`."""
        raise NotImplementedError

    def estimate_k_error(self, mu: float, sigma: Poles) -> float:
        """Return the largest error of the local G that is due to the k sum."""
        raise NotImplementedError


def _check_range(name: str, value: float, lowest: float, highest: float, context: str) -> None:
    if not lowest <= value <= highest:
        raise InputError(
            f"{name} must be between {lowest:.8g} and {highest:.8g}{context}, got {value}."
        )


@dataclass(frozen=True, eq=False)
class BaseResult:
    """What the results for one band and for several share. `DMFTResult` lists the attributes."""

    problem: Any
    mu: float
    solution: ImpuritySolution
    converged: bool = False
    error_estimate: float = np.inf
    rate: float = np.nan
    residuals: Real = field(default_factory=lambda: np.empty(0))
    coexisting: bool = False
    density_uncertainty: float = np.nan

    @property
    def g_iw(self) -> Complex:
        """The local Green's function at the positive frequencies."""
        raise NotImplementedError

    @property
    def delta_iw(self) -> Complex:
        """The hybridisation at the positive frequencies. It vanishes at infinity."""
        raise NotImplementedError

    @property
    def quasiparticle_weight(self) -> Any:
        """Z = 1 / (1 - Im Sigma(iw_0) / w_0): a float for one band, and else an (n,) array."""
        raise NotImplementedError

    @cached_property
    def sigma(self) -> Poles:
        """The self-energy of either spin."""
        return self.problem.join_sigma(self.solution)

    @property
    def density(self) -> float:
        """Electrons per site, both spins."""
        return compute_density(self.solution)

    @property
    def doping(self) -> float:
        """The density minus the nearest integer at which a Mott insulator can form."""
        return self.problem.compute_doping(self.density)

    @property
    def phase(self) -> str:
        """Either "insulator", if abs(doping) < 0.01 and abs(Im Tr G) rises at iw_0, or "metal"."""
        size = self.problem.orbital_count
        first, second = np.abs(self.g_iw[:2].imag.reshape(2, size, size).trace(axis1=1, axis2=2))
        has_gap = first < second * (1 if size == 1 else _MAX_GAP_RATIO)
        return "insulator" if has_gap and abs(self.doping) < INSULATOR_DOPING else "metal"

    def distance(self, exact: BaseResult) -> float:
        """Return the smallest tolerance that the local G and Sigma meet, if `exact` is right."""
        hybridisation_weight = exact.problem.lattice.D**2 / 4
        solution = self.solution
        return compute_error(solution.sigma_iw, solution.g_iw, exact.solution, hybridisation_weight)
