"""One IPT self-energy on both the real and the Matsubara axis: a training pair."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import expit, roots_legendre

from ..errors import InputError
from ..impurity.ipt import find_density_shift
from ..numerics.matsubara import make_legendre_transform
from ..util.arrays import Complex, Real

#: The spectrum is tapered to zero over this fraction of the window. Without that, Lorentzian tails
#: end in a step, which shows in the Kramers-Kronig transform.
_TAPER_FRACTION = 0.2
#: The allowed deviation of the real grid from a uniform one, in steps.
_GRID_TOLERANCE = 1e-6
#: The lower bound on n (1 - n), which is a denominator.
_MIN_DENSITY_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Pair:
    """A self-energy on the uniform real grid `w`, and at the positive Matsubara frequencies.

    `density` is per spin, so the self-energy at infinity is ``u * density``.
    """

    beta: float
    u: float
    density: float
    w: Real
    sigma_w: Complex
    sigma_iw: Complex

    @property
    def weights(self) -> Real:
        """The spectrum as one pole at each point of `w`."""
        return np.maximum(-self.sigma_w.imag, 0) * (self.w[1] - self.w[0]) / np.pi


@lru_cache(maxsize=4)
def _get_principal_value_kernel(point_count: int) -> Complex:
    """Return the FFT of Maclaurin's rule, which skips every other point: exact for smooth data."""
    length = fft.next_fast_len(2 * point_count, real=True)
    distance = fft.fftfreq(length, 1 / length).round()
    return fft.rfft(np.where(distance % 2, 2 / np.where(distance, distance, 1), 0))


def apply_kramers_kronig(weights: Real, step: float) -> Complex:
    """Return the retarded function whose spectrum has the (n_w,) `weights` on a grid of `step`."""
    length = fft.next_fast_len(2 * len(weights), real=True)
    transform = fft.rfft(weights, length) * _get_principal_value_kernel(len(weights))
    real = fft.irfft(transform, length)[: len(weights)]
    return (real - 1j * np.pi * weights) / step


@lru_cache(maxsize=4)
def _get_fourier_rule(order: int, n_iw: int) -> tuple[Real, Complex]:
    """Return Gauss points in tau / beta, and the matrix from f(tau) there to f(iw) / beta."""
    x, weights = roots_legendre(order)
    polynomials = np.polynomial.legendre.legvander(x, order - 1) * np.sqrt(2 * np.arange(order) + 1)
    to_legendre = polynomials.T * weights / 2
    return (x + 1) / 2, make_legendre_transform(np.arange(n_iw), order) @ to_legendre


def _compute_second_order_iw(w: Real, weights: Real, beta: float, n_iw: int) -> Complex:
    """Return Sigma2 / U^2 from G(tau)^2 G(beta - tau), without the real-axis convolution."""
    # The Legendre order that resolves exp(-w tau) grows as sqrt(beta w).
    order = 32 * int(1 + np.sqrt(beta * np.abs(w).max()) / 5)
    tau, transform = _get_fourier_rule(order, n_iw)
    green = -np.exp(-beta * np.outer(tau, w) - np.logaddexp(0, -beta * w)) @ weights
    return beta * transform @ (green * green * green[::-1])


def _compute_spectral_weights(inverse_green: Complex) -> Real:
    weights = np.maximum(-(1 / inverse_green).imag, 0)
    return weights / weights.sum()


def make_pair(w: Real, weiss_w: Complex, u: float, beta: float, *, n_iw: int = 1025) -> Pair:
    r"""Return the IPT self-energy of one Weiss field, on both axes.

    .. math:: \Sigma^{(2)}(z) = U^2 \iiint \frac{A^-(v) A^+(v') A^-(v'') + A^+(v) A^-(v') A^+(v'')}
        {z - v + v' - v''}

    with :math:`A^\pm(v) = f(\pm v) A(v)`, followed by the interpolation that `IPT` describes.

    Parameters
    ----------
    w : (n_w,) array
        Uniform, symmetric about zero and of odd length. The result's grid is three times as wide.
    weiss_w : (n_w,) array
        :math:`\omega - 1 / G_0(\omega + i \delta)`. The grid must resolve :math:`G_0`, as it does
        with a step of :math:`\delta / 3`.
    u, beta : float
    n_iw : int
        The number of Matsubara frequencies; 0 skips that axis.
    """
    step = w[1] - w[0]
    half_count = len(w) // 2
    uniform = step * (np.arange(len(w)) - half_count)
    if len(w) % 2 == 0 or not np.allclose(w, uniform, atol=_GRID_TOLERANCE * step):
        raise InputError(
            f"w must be uniform, symmetric about 0 and of odd length; got len(w)={len(w)}, "
            f"w[0]={w[0]:g}, w[1]={w[1]:g}, w[-1]={w[-1]:g}."
        )
    wide_w = step * np.arange(-3 * half_count, 3 * half_count + 1)
    inner = slice(len(w) - 1, 2 * len(w) - 1)
    fft_length = fft.next_fast_len(len(wide_w), real=True)
    fermi = expit(-beta * w)
    edge_distance = (1 - np.abs(w) / w[-1]) * (1 / _TAPER_FRACTION)
    taper = np.sin(np.pi / 2 * np.minimum(1, edge_distance)) ** 2

    def solve_at_shift(shift: float) -> tuple[Real, float, float, Complex]:
        """Return the shifted Weiss field's weights and density, b U^2, and Sigma on `wide_w`."""
        weights = _compute_spectral_weights(w - weiss_w - shift) * taper
        weights /= weights.sum()
        density = weights @ fermi
        occupied = weights * fermi
        unoccupied = weights * fermi[::-1]
        factors = [unoccupied, occupied[::-1], occupied, unoccupied[::-1]]
        particle, reversed_hole, hole, reversed_particle = fft.rfft(factors, fft_length)
        transform = particle * particle * reversed_hole + hole * hole * reversed_particle
        second_weights = np.maximum(fft.irfft(transform, fft_length)[: len(wide_w)], 0)
        second_w = apply_kramers_kronig(second_weights, step)
        coupling = ((1 - density) * u - shift) / max(density * (1 - density), _MIN_DENSITY_VARIANCE)
        sigma_w = u * density + u * u * second_w / (1 - coupling * second_w)
        return weights, density, coupling, sigma_w

    def compute_excess(shift: float) -> float:
        _, density, _, sigma_w = solve_at_shift(shift)
        impurity_weights = _compute_spectral_weights(w - weiss_w - sigma_w[inner]) * taper
        return density - impurity_weights @ fermi / impurity_weights.sum()

    shift = find_density_shift(compute_excess, u / 2, abs(u) + 1 / beta)
    weights, density, coupling, sigma_w = solve_at_shift(shift)
    second_iw = _compute_second_order_iw(w, weights, beta, n_iw) if n_iw else np.empty(0, complex)
    sigma_iw = np.asarray(u * density + u * u * second_iw / (1 - coupling * second_iw), complex)
    return Pair(beta, u, density, wide_w, sigma_w, sigma_iw)
