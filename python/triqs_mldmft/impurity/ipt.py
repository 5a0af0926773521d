"""Iterated perturbation theory as an impurity solver, on the Matsubara axis."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, root
from scipy.special import expit

from ..errors import UnsupportedError
from ..numerics.causal import fit_causal_poles
from ..numerics.matsubara import compute_frequencies
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution
from ..util.arrays import Real
from ..util.threads import limit_blas_threads

_NEGLIGIBLE_WEIGHT = 1e-18
#: Compression matches the function at this many frequencies per e-fold of its energy range.
_NODES_PER_E_FOLD = 1.3
_DENSITY_TOLERANCE = 1e-7
#: The distances at which a root in the shift is bracketed, and its tolerance, in units of U + T.
_BRACKET_DISTANCES = np.geomspace(0.01, 30, 8)
_SHIFT_TOLERANCE = 1e-9

#: The error estimate is factor * effect ** exponent * exp(growth * sqrt(doping)). These values
#: cover 95 % of the errors against ED on Bethe baths: see tests/benchmarks/ipt.py.
_ERROR_FACTOR = 2.6
_ERROR_EXPONENT = 1.6
_ERROR_DOPING_GROWTH = 0.8
_ERROR_FREQUENCY_COUNT = 32


def _compress_poles(energies: Real, weights: Real, beta: float) -> Poles:
    """Return a few poles with the same total weight, mean and Matsubara values."""
    is_kept = weights > _NEGLIGIBLE_WEIGHT
    energies = energies[is_kept]
    amplitudes = np.sqrt(weights[is_kept])
    lowest = np.pi / beta
    highest = max(2 * lowest, np.abs(energies).max(initial=0))
    nodes = np.geomspace(lowest, highest, 4 + int(_NODES_PER_E_FOLD * np.log(highest / lowest)))
    if len(energies) > 2 * len(nodes) + 1:
        lorentzians = amplitudes / (energies**2 + nodes[:, None] ** 2)
        basis = np.linalg.qr(np.vstack([amplitudes, lorentzians, lorentzians * energies]).T)[0]
        energies, rotation = np.linalg.eigh((basis.T * energies) @ basis)
        amplitudes = amplitudes @ basis @ rotation
    return Poles.scalar(0, energies, amplitudes**2)


def compute_second_order(same: Poles, other: Poles, beta: float) -> Poles:
    r"""Return :math:`\Sigma^{(2)} / U^2` from the Green's functions of this spin and the other."""
    unoccupied = other.amplitudes[0] ** 2 * expit(beta * other.energies)
    occupied = other.amplitudes[0] ** 2 * expit(-beta * other.energies)
    pair_energies = np.subtract.outer(other.energies, other.energies).ravel()
    weights = np.outer(np.outer(unoccupied, occupied), expit(beta * same.energies))
    weights += np.outer(np.outer(occupied, unoccupied), expit(-beta * same.energies))
    weights *= same.amplitudes[0] ** 2
    energies = np.add.outer(pair_energies, same.energies)
    return _compress_poles(energies.ravel(), weights.ravel(), beta)


def _interpolate_to_atomic_limit(second: Poles, u: float, density: float, shift: float) -> Poles:
    """Return U n + Sigma2 / (1 - b Sigma2), with the b that makes the atomic limit exact."""
    if not len(second.energies):
        return Poles.scalar(u * density, [], [])
    direction = second.amplitudes[0] / np.sqrt(second.weight.item())
    matrix = np.diag(second.energies) + ((1 - density) * u - shift) * np.outer(direction, direction)
    energies, vectors = np.linalg.eigh(matrix)
    weights = u * u * density * (1 - density) * (direction @ vectors) ** 2
    return Poles.scalar(u * density, energies, weights)


def _compute_density(green: Poles, beta: float) -> float:
    return float(np.clip(green.occupation(beta).item(), 0, 1))


def _solve_at_shifts(
    weiss: list[Poles], u: float, beta: float, shifts: Real
) -> tuple[list[Poles], Real, Real]:
    """Return Sigma, the shifted Weiss fields' densities, and their excess over the impurity's.

    Each has one entry per Weiss field. A single Weiss field stands for two equal spins.
    """
    greens = []
    for field, shift in zip(weiss, shifts, strict=True):
        green = (field + Poles.scalar(shift, [], [])).resolvent()
        greens.append(_compress_poles(green.energies, green.amplitudes[0] ** 2, beta))
    densities = np.array([_compute_density(green, beta) for green in greens])
    sigmas = []
    impurity_densities = []
    for spin, field in enumerate(weiss):
        second = compute_second_order(greens[spin], greens[spin - 1], beta)
        sigma = _interpolate_to_atomic_limit(second, u, densities[spin - 1], shifts[spin])
        sigmas.append(sigma)
        impurity_densities.append(_compute_density((field + sigma).resolvent(), beta))
    return sigmas, densities, densities - impurity_densities


def find_density_shift(
    compute_excess: Callable[[float], float], start: float, scale: float
) -> float:
    """Return the shift of the Weiss field at which it has the impurity's density.

    Parameters
    ----------
    compute_excess : callable
        The difference of the two densities, a decreasing function of the shift.
    start : float
        The root nearest to this shift is returned.
    scale : float
        The problem's energy scale.
    """
    initial_excess = compute_excess(start)
    if abs(initial_excess) < _DENSITY_TOLERANCE:
        return start
    previous = start
    for shift in start + np.sign(initial_excess) * scale * _BRACKET_DISTANCES:
        if compute_excess(shift) * initial_excess <= 0:
            return brentq(compute_excess, previous, shift, xtol=_SHIFT_TOLERANCE * scale)
        previous = shift
    return start  # an empty or a full orbital: no shift changes its density


def _find_spin_shifts(weiss: list[Poles], u: float, beta: float) -> Real:
    scale = abs(u) + 1 / beta

    def compute_excess(*shifts: float) -> Real:
        return _solve_at_shifts(weiss, u, beta, np.array(shifts))[2]

    if len(weiss) == 1:
        return np.array([find_density_shift(lambda s: compute_excess(s)[0], u / 2, scale)])
    common = find_density_shift(lambda s: compute_excess(s, s).sum(), u / 2, scale)
    solution = root(
        lambda x: compute_excess(*(scale * (x - 1) + common)), np.ones(2), options={"eps": 1e-12}
    )
    if np.abs(solution.fun).max() < _DENSITY_TOLERANCE:
        return scale * (solution.x - 1) + common

    # Nested bracketing is slower than the Newton method above, but always converges.
    def find_up_shift(down: float) -> float:
        return find_density_shift(lambda up: compute_excess(up, down)[0], common, scale)

    down = find_density_shift(lambda s: compute_excess(find_up_shift(s), s)[1], common, scale)
    return np.array([find_up_shift(down), down])


@dataclass(frozen=True)
class IPT:
    r"""Iterated perturbation theory for one orbital, in the form of Kajueter and Kotliar (1996).

    .. math:: \Sigma = U n + \Sigma^{(2)} / (1 - b \Sigma^{(2)})

    :math:`\Sigma^{(2)}` is built from a Weiss field that is shifted to have the impurity's density,
    and :math:`b` makes the atomic limit exact. It is an uncontrolled approximation: expect errors
    of a few per cent at half filling, and more away from it. Its error estimate is calibrated on
    Bethe baths, and can be far too small for a weak, spin-polarised or nearly empty bath.
    """

    def __call__(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None = None
    ) -> ImpuritySolution:
        """Solve `problem`, ignoring `guess`."""
        if len(problem.interaction) != 2:
            raise UnsupportedError(
                f"IPT solves one orbital, but this problem has {len(problem.interaction)} "
                "spin-orbitals."
            )
        beta = problem.beta
        up, down = problem.diagonal_weiss()
        fields = [up] if np.array_equal(up, down) else [up, down]
        with limit_blas_threads():
            weiss = [fit_causal_poles(field, beta) for field in fields]
            shifts = _find_spin_shifts(weiss, problem.u, beta)
            sigmas, densities, _ = _solve_at_shifts(weiss, problem.u, beta, shifts)
        spin_sigmas = (sigmas[0], sigmas[-1])
        spin_densities = (densities[0], densities[-1])
        blocks = problem.flavours.items()
        return ImpuritySolution(
            problem,
            {block: Poles.direct_sum([spin_sigmas[a] for a in spins]) for block, spins in blocks},
            {block: np.diag([spin_densities[a] for a in spins]) for block, spins in blocks},
            "ipt",
            _estimate_error(weiss, sigmas, densities, beta),
        )


def _estimate_error(weiss: list[Poles], sigmas: list[Poles], densities: Real, beta: float) -> float:
    """IPT is exact without Sigma or without a bath: its error follows their joint effect on G."""
    iw = 1j * compute_frequencies(beta, _ERROR_FREQUENCY_COUNT)
    effect = 0.0
    for field, sigma in zip(weiss, sigmas, strict=True):
        bath = field(iw).ravel()
        sigma_iw = sigma(iw).ravel()
        green = np.abs(1 / (iw - bath - sigma_iw))
        bath_fraction = np.abs(bath.imag / (iw.imag - bath.imag))
        green_change = green**2 * np.abs(sigma_iw - sigma.constant.item())
        effect = max(effect, (green_change * bath_fraction).max() / green.max())
    doping = np.abs(2 * densities - 1).max()
    doping_factor = np.exp(_ERROR_DOPING_GROWTH * doping**0.5)
    return float(_ERROR_FACTOR * effect**_ERROR_EXPONENT * doping_factor)
