"""Self-energies that are known on both frequency axes, with noise and the error of an answer.

None was used in training. Energies are in units of the Bethe lattice's D.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from triqs_mldmft.continuation.grid import Grid
from triqs_mldmft.continuation.training.scoring import POINTS, STEPS, compute_bethe_spectrum
from triqs_mldmft.convert import gf
from triqs_mldmft.lattice import Bethe
from triqs_mldmft.numerics.matsubara import compute_frequencies, make_legendre_transform

NRG_DIRECTORY = Path(__file__).parent / "data" / "nrg"
FREQUENCY_COUNT = 1025
#: Model spectra are tabulated at these energies.
ENERGIES = 0.004 * np.sinh(np.linspace(-8.6, 8.6, 1001))


def make_gf(values, beta):
    """Return a Gf from (n_iw,) or (n_iw, n, n) values at positive frequencies."""
    values = values if values.ndim == 3 else values[:, None, None]
    mesh = gf.make_matsubara_mesh(beta, len(values))
    return gf.triqs.Gf(mesh=mesh, data=gf.extend_to_negative_frequencies(values))


def draw_complex_noise(rng, shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def make_hilbert_transform(w, density):
    """Return f(z) and the total weight, for a spectrum that is linear between the points `w`."""
    grid = Grid(np.r_[w[0] - 1e-6, w, w[-1] + 1e-6])
    weights = (density * grid.widths)[:, None]

    def evaluate(z):
        chunks = np.array_split(z, len(z) // 32 + 1)
        return np.concatenate([grid.compute_transform(chunk, weights)[:, 0] for chunk in chunks])

    return evaluate, weights.sum()


@dataclass(frozen=True, eq=False)
class Case:
    """Sigma(z) = `sigma_inf` + `dynamic`(z) on the Bethe lattice; `weight` is its 1/z moment."""

    name: str
    beta: float
    mu: float
    sigma_inf: float
    weight: float
    dynamic: Callable
    u: float | None = None

    @classmethod
    def load_nrg(cls, name, directory=NRG_DIRECTORY):
        """Return a result of NRG Ljubljana."""
        file = {key: value[()] for key, value in np.load(Path(directory) / f"{name}.npz").items()}
        dynamic, _ = make_hilbert_transform(file["omega"], -file["im_sigma"] / np.pi)
        numbers = (float(file[key]) for key in ("beta", "mu", "sigma_inf", "weight"))
        case = cls(name, *numbers, dynamic, file.get("U"))
        vars(case)["sigma_iw"] = file["sigma_iw"]
        return case

    @classmethod
    def from_spectrum(cls, name, beta, density, shift=0.0):
        """Return the case with `density` at `ENERGIES`, and mu - Re Sigma(0) = `shift`."""
        dynamic, weight = make_hilbert_transform(ENERGIES, density)
        mu = shift + dynamic(np.array([1j * np.pi / beta]))[0].real
        return cls(name, beta, mu, 0.0, weight, dynamic)

    @property
    def w_n(self):
        return compute_frequencies(self.beta, FREQUENCY_COUNT)

    @property
    def moments(self):
        return self.sigma_inf, self.weight

    @cached_property
    def sigma_iw(self):
        return self.sigma_inf + self.dynamic(1j * self.w_n)

    @cached_property
    def green_iw(self):
        return Bethe()(1j * self.w_n + self.mu - self.sigma_iw)

    @cached_property
    def spectrum(self):
        """The true A(w) at `POINTS`."""
        return compute_bethe_spectrum(self.sigma_inf + self.dynamic(POINTS) - self.mu)

    @cached_property
    def z(self):
        """The true quasiparticle weight, with the definition of ``result.Z``."""
        y = np.pi / self.beta
        below, above = self.dynamic(np.array([-0.5 + 0.1j, 0.5 + 0.1j]) * y).real
        return 1 / (1 - (above - below) / y) if above < below else 0.0

    @property
    def scattering_rate(self):
        return -self.dynamic(np.array([1e-9j]))[0].imag

    def convert_to_sigma(self, green):
        """Return Sigma from a measured G, by Dyson's equation at fixed bath."""
        return self.sigma_iw + 1 / self.green_iw - 1 / green

    def measure_green(self, level, seed=0):
        """Return G with white noise of this standard deviation."""
        rng = np.random.default_rng([seed, zlib.crc32(f"{self.name} {level:.3e}".encode())])
        return self.green_iw + level * draw_complex_noise(rng, FREQUENCY_COUNT)

    def measure_sigma(self, level, seed=0):
        """Return Sigma from `measure_green`, and its error."""
        sigma = self.convert_to_sigma(self.measure_green(level, seed))
        return sigma, level / np.abs(self.green_iw) ** 2

    def compute_error(self, sigma_w):
        """Return the L1 error of A(w), from Sigma at `POINTS`."""
        return self.compute_green_error(Bethe()(POINTS + self.mu - np.ravel(sigma_w)))

    def compute_green_error(self, green_w):
        """Return the L1 error of A(w), from G at `POINTS`."""
        return float(np.abs(np.ravel(green_w).imag / np.pi + self.spectrum) @ STEPS)

    def compute_pade_error(self, sigma):
        """Return the error of TRIQS's Pade approximant to a Gf, with its best number of points."""
        w = np.linspace(-12.5, 12.5, 10001)
        mesh = gf.triqs.MeshReFreq(window=(w[0], w[-1]), n_w=len(w))
        real = gf.triqs.Gf(mesh=mesh, target_shape=[1, 1])
        errors = []
        for point_count in (6, 10, 20, 40):
            real.set_from_pade(sigma, n_points=point_count, freq_offset=0.01)
            errors.append(self.compute_error(np.interp(POINTS.real, w, real.data.ravel())))
        return np.nanmin(errors)

    def compute_band_fraction(self, lower, upper):
        """Return the fraction of the true A(w) that lies between two curves at `POINTS`."""
        is_inside = (lower <= self.spectrum) & (self.spectrum <= upper)
        return float((self.spectrum * is_inside) @ STEPS / (self.spectrum @ STEPS))

    def compute_coverage(self, result):
        """Return the fraction of the true A(w) inside the band of a continued Sigma."""
        band = result.spectral_function(Bethe(), self.mu, w=POINTS.real, broadening=0.01)
        band = band["up"] if isinstance(band, dict) else band
        return self.compute_band_fraction(band.lower, band.upper)


def load_nrg_cases(directory=NRG_DIRECTORY):
    return [Case.load_nrg(path.stem, directory) for path in sorted(Path(directory).glob("*.npz"))]


def extrapolate_scattering_rate(sigma_iw):
    """Return -Im Sigma(0), from the polynomial through the five lowest Matsubara values."""
    return -np.polyfit(np.arange(1, 10, 2), sigma_iw[:5].imag, 4)[-1]


def add_white_noise(case, level, rng):
    return case.convert_to_sigma(case.green_iw + level * draw_complex_noise(rng, FREQUENCY_COUNT))


def add_binned_noise(case, level, rng):
    """Bins in tau whose variance is largest at tau = 0 and beta, as in CTHYB."""
    bin_count = 10 * FREQUENCY_COUNT
    tau = (np.arange(bin_count) + 0.5) / bin_count
    variance = 0.1 + 1 / (1 + case.beta * np.minimum(tau, 1 - tau)) ** 2
    bins = rng.normal(size=bin_count) * np.sqrt(2 * bin_count * variance / variance.mean())
    noise = np.fft.ifft(bins * np.exp(1j * np.pi * tau))[:FREQUENCY_COUNT]
    return case.convert_to_sigma(case.green_iw + level * noise)


def add_correlated_noise(case, level, rng):
    """Adjacent frequencies are correlated by 0.92, as CTHYB's are in an insulator."""
    noise = lfilter([0.4], [1, -0.92], draw_complex_noise(rng, FREQUENCY_COUNT + 50))[50:]
    return case.convert_to_sigma(case.green_iw + level * noise)


def add_legendre_noise(case, level, rng):
    """Noise on 40 Legendre coefficients of G, which ruins the tail of Sigma."""
    noise = make_legendre_transform(np.arange(FREQUENCY_COUNT), 40) @ rng.normal(0, np.sqrt(2), 40)
    return case.convert_to_sigma(case.green_iw + level * noise)


def add_fitted_tail(case, level, rng):
    """From w = 4 on, a formula with a weight that is 10 % off replaces the binned data."""
    tail = case.sigma_inf + 1.1 * (case.sigma_iw - case.sigma_inf)
    return np.where(case.w_n < 4, add_binned_noise(case, level, rng), tail)


def add_spurious_tail(case, level, rng):
    """An improved estimator's small Legendre noise, and a weight that doubles above w = 15."""
    noise = make_legendre_transform(np.arange(FREQUENCY_COUNT), 40) @ rng.normal(0, np.sqrt(2), 40)
    factor = 1 + np.tanh(np.maximum(case.w_n / 15 - 1, 0) ** 2)
    return case.sigma_inf + factor * (case.sigma_iw - case.sigma_inf) + level * noise


#: Each returns a noisy Sigma, from a case, the size of the noise on G and a random generator.
NOISE_KINDS = {
    "white": add_white_noise,
    "binned": add_binned_noise,
    "correlated": add_correlated_noise,
    "Legendre": add_legendre_noise,
    "fitted tail": add_fitted_tail,
    "spurious tail": add_spurious_tail,
}


def compute_semicircle(w, half_width=1.0):
    return 2 / (np.pi * half_width) * np.sqrt(np.maximum(1 - (w / half_width) ** 2, 0))


def make_atom(u, beta):
    """The half-filled Hubbard atom's Sigma = U/2 + U^2 / 4z."""
    return Case("atom", beta, u / 2, u / 2, u * u / 4, lambda z: u * u / 4 / z)


def make_alloy(u, concentration, shift, beta):
    """A binary alloy in the coherent potential approximation: the Falicov-Kimball model."""
    mean = concentration * u

    def compute_dynamic(z):
        green = 1 / (z + 1j)
        for _ in range(400):
            inverse = z + mean + shift - green / 4
            green = (green + (1 - concentration) / inverse + concentration / (inverse - u)) / 2
        return concentration * (1 - concentration) * u * u / (inverse - u + mean)

    return Case("alloy", beta, mean + shift, mean, mean * (u - mean), compute_dynamic)


def make_phonon(coupling, energy, shift, beta):
    """An Einstein phonon in Migdal's approximation."""
    bose = 1 / np.expm1(beta * energy)
    density = sum(
        compute_semicircle(ENERGIES - sign * energy + shift)
        * (expit(beta * (sign * ENERGIES - energy)) + bose)
        for sign in (1, -1)
    )
    return Case.from_spectrum("phonon", beta, coupling**2 * density, shift)


def make_power_law(exponent, weight, cutoff, shift, beta):
    """A non-Fermi liquid; `exponent` 1 is the marginal Fermi liquid."""
    density = np.hypot(ENERGIES, np.pi / beta) ** exponent * np.exp(-((ENERGIES / cutoff) ** 2))
    density *= weight / (density @ np.gradient(ENERGIES))
    return Case.from_spectrum("power law", beta, density, shift)


def make_pseudogap(gap, position, damping, beta):
    """A damped pole near the Fermi level, on a Fermi liquid's background."""
    peak = 1 / np.cosh(np.clip((ENERGIES - position) / damping, -99, 99)) / (np.pi * damping)
    background = 0.15 * (ENERGIES**2 + (np.pi / beta) ** 2) / (1 + (ENERGIES / 1.5) ** 6)
    return Case.from_spectrum("pseudogap", beta, gap**2 * peak + background)


def make_heavy_fermion(z, u, beta):
    """The Sigma for which 1 / (w - Sigma) has Hubbard bands at +-U/2 and a pole of weight `z`."""

    def compute_dynamic(w):
        bands = (Bethe()(w - u / 2) + Bethe()(w + u / 2)) / 2
        return w - 1 / ((1 - 1.3 * z) * bands + z / w + 0.1 * Bethe()(w / (3 * z)))

    weight = (1 - 1.3 * z) * (u * u + 1) / 4 + 0.3 * z * (3 * z) ** 2 / 4
    return Case("heavy fermion", beta, 0.0, 0.0, weight, compute_dynamic)


def make_three_scales(ratio, mass, beta):
    """Pairs of semicircles at 2, 2 / `ratio` and 2 / `ratio`^2; each adds `mass` to 1 / Z."""
    energies = 2 / ratio ** np.arange(3)
    density = sum(
        mass * energy**2 / 2 * compute_semicircle(np.abs(ENERGIES) - energy, energy / 2)
        for energy in energies
    )
    return Case.from_spectrum("three scales", beta, density)


def _draw_beta(rng, least=10, greatest=100):
    return least * (greatest / least) ** rng.random()


#: Each draws one case from a random generator. No training family has these formulas.
FAMILIES = {
    "alloy": lambda r: make_alloy(*r.uniform([0.5, 0.2, -0.3], [2, 0.5, 0.3]), _draw_beta(r)),
    "phonon": lambda r: make_phonon(*r.uniform([0.1, 0.05, -0.5], [0.4, 0.3, 0.5]), _draw_beta(r)),
    "power law": lambda r: make_power_law(
        *r.uniform([0.4, 0.3, 1, -0.4], [1.2, 2, 2.5, 0.4]), _draw_beta(r)
    ),
    "pseudogap": lambda r: make_pseudogap(
        *r.uniform([0.1, -0.2, 0.03], [0.4, 0.2, 0.15]), _draw_beta(r)
    ),
    "heavy fermion": lambda r: make_heavy_fermion(
        *r.uniform([0.02, 2.8], [0.1, 4]), _draw_beta(r, 200, 600)
    ),
    "three scales": lambda r: make_three_scales(
        *r.uniform([4, 0.4], [8, 1.2]), _draw_beta(r, 100, 400)
    ),
    "atom": lambda r: make_atom(r.uniform(2, 6), _draw_beta(r, 0.5, 20)),
}


def draw_cases(family, count, seed=0):
    rng = np.random.default_rng([seed, zlib.crc32(family.encode())])
    return [FAMILIES[family](rng) for _ in range(count)]


@dataclass(frozen=True, eq=False)
class MatrixCase:
    """Sigma = `level` + sum of v v^+ Sigma_k(z) over scalar `cases` and columns v of `vectors`."""

    beta: float
    cases: list
    vectors: np.ndarray
    level: np.ndarray

    @classmethod
    def draw(cls, rng, cases, size, is_complex):
        """Mix `size` + 1 of the scalar `cases` along directions that are not orthogonal."""
        chosen = [cases[index] for index in rng.choice(len(cases), size + 1, replace=False)]
        random = draw_complex_noise(rng, (2, size, size + 1))
        random = random if is_complex else random.real
        vectors = np.eye(size, size + 1) + 0.35 * random[0]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        level = 0.07 * (random[1, :, 1:] + random[1, :, 1:].conj().T)
        level = level + (vectors * [case.sigma_inf - case.mu for case in chosen]) @ vectors.conj().T
        return cls(round(_draw_beta(rng, 20, 60)), chosen, vectors, level)

    @property
    def w_n(self):
        return compute_frequencies(self.beta, 400)

    @property
    def moments(self):
        weights = [case.weight for case in self.cases]
        return self.level, (self.vectors * weights) @ self.vectors.conj().T

    def compute_sigma(self, z):
        parts = np.transpose([case.dynamic(z) for case in self.cases])
        return self.level + (self.vectors * parts[:, None]) @ self.vectors.conj().T

    @staticmethod
    def compute_green(z, sigma):
        """Return the local G, for orbitals that each have the Bethe lattice's band."""
        energies, vectors = np.linalg.eig(sigma)
        zeta = z[:, None] - energies
        values = 2 / (zeta + np.sqrt(zeta - 1) * np.sqrt(zeta + 1))
        return (vectors * values[:, None]) @ np.linalg.inv(vectors)

    @cached_property
    def sigma_iw(self):
        return self.compute_sigma(1j * self.w_n)

    @cached_property
    def green_w(self):
        return self.compute_green(POINTS, self.compute_sigma(POINTS))

    def measure(self, level, rng):
        """Return G with white noise on each element, Sigma from it, and the error of Sigma."""
        exact = self.compute_green(1j * self.w_n, self.sigma_iw)
        noise = level * draw_complex_noise(rng, exact.shape)
        if np.isrealobj(self.vectors):
            noise = np.triu(noise) + np.triu(noise, 1).swapaxes(1, 2)
        inverse = np.linalg.inv(exact)
        squares = np.abs(inverse) ** 2
        error = level * np.sqrt(squares.sum(2)[:, :, None] * squares.sum(1)[:, None])
        return exact + noise, self.sigma_iw + inverse - np.linalg.inv(exact + noise), error

    def compute_green_error(self, green_w):
        """Return the integral of the trace norm of the error of A(w), for each orbital."""
        difference = green_w - self.green_w
        spectrum = (difference - difference.conj().swapaxes(1, 2)) / (2j * np.pi)
        return float(np.abs(np.linalg.eigvalsh(spectrum)).mean(1) @ STEPS)

    def compute_error(self, sigma_w):
        return self.compute_green_error(self.compute_green(POINTS, sigma_w))
