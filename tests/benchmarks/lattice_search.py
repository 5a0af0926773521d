"""A seeded random search for answers of LatticeSolver whose error estimate is too small.

An answer is accepted if its estimate is within the tolerance. It fails if its error exceeds 1.5
times the tolerance. The reference uses neither the package's loop nor its density: it is the free
solution at U = 0, and otherwise a loop of this file with ED at fixed bath sizes, whose density is a
continued-fraction sum over the lattice's G. That loop starts from the answer, so it does not test
which of two stable solutions was chosen. References are cached, so a second run is faster.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from common import SPINS, get_held_out_lattice
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq

from solver_cases import make_hubbard_interaction
from triqs_mldmft import ED, Bethe, Cubic, DensityOfStates, LatticeSolver, Square
from triqs_mldmft.errors import AccuracyWarning
from triqs_mldmft.lattice.sampling import draw_tabulated_band, make_unit_lattice
from triqs_mldmft.ml.sampling import draw_log_uniform
from triqs_mldmft.numerics.mixing import AndersonMixer
from triqs_mldmft.problem import DEFAULT_TOLERANCE, ImpurityProblem

ERROR_LIMIT = 1.5 * DEFAULT_TOLERANCE
#: The reference's bath grows until it changes by less than this.
REFERENCE_TOLERANCE = DEFAULT_TOLERANCE / 4
REGIONS = ("free", "weak", "general", "dilute", "Mott gap", "half filling", "fixed mu")
LATTICES = ("bethe", "square", "cubic", "random", "bethe", "triangular", "honeycomb", "gapped")


def draw_lattice(rng, name):
    """Return a lattice with D = 1."""
    if name in ("square", "cubic"):
        return make_unit_lattice(Square if name == "square" else Cubic, rng.uniform(-0.4, 0.4))
    if name == "gapped":
        energies = np.linspace(-1, 1, 81)
        values = (1 - energies**2) * (np.abs(energies - rng.uniform(-0.5, 0.5)) > 0.15)
        return DensityOfStates(energies / DensityOfStates(energies, values).D, values)
    if name == "random":
        return draw_tabulated_band(rng)
    return Bethe() if name == "bethe" else get_held_out_lattice(name)


def draw_case(seed, index):
    """Return the region, the lattice's name, the lattice, beta, U and the filling as a keyword."""
    rng = np.random.default_rng([seed, index])
    region = REGIONS[index % len(REGIONS)]
    name = LATTICES[index % len(LATTICES)]
    lattice = draw_lattice(rng, name)
    beta = min(draw_log_uniform(rng, 3, 400), 300.0)
    sign = int(rng.choice([-1, 1]))
    u = {
        "free": 0.0,
        "weak": draw_log_uniform(rng, 0.01, 0.7),
        "dilute": draw_log_uniform(rng, 0.1, 6),
        "Mott gap": rng.uniform(2.8, 6),
    }.get(region, rng.uniform(0, 6))
    dilute_doping = 1 - draw_log_uniform(rng, 1e-4, 0.1)
    if region == "fixed mu":
        filling = {"mu": lattice.mean + u / 2 + sign * rng.uniform(0, u / 2 + 1.2)}
    elif region == "Mott gap":
        filling = {"density": 1 + sign * draw_log_uniform(rng, 3e-5, 0.1)}
    elif region == "half filling":
        filling = {"density": 1.0}
    elif region == "dilute" or (region != "general" and rng.random() < 0.4):
        filling = {"density": 1 + sign * dilute_doping}
    else:
        filling = {"density": rng.uniform(0.05, 1.95)}
    return region, name, lattice, beta, u, filling


@cache
def get_fermi_poles(count=600):
    """Return the poles, in units of T, and residues of the Fermi function's continued fraction.

    See Ozaki, "Continued fraction representation of the Fermi-Dirac function for large-scale
    electronic structure calculations".
    """
    odd = np.arange(1, 4 * count - 1, 2)
    values, vectors = eigh_tridiagonal(np.zeros(2 * count), 0.5 / np.sqrt(odd * (odd + 2)))
    return 1 / values[count:], (vectors[0, count:] / values[count:]) ** 2 / 4


def compute_density(lattice, beta, mu, sigma):
    poles, residues = get_fermi_poles()
    z = 1j * poles / beta
    return 1 + 4 / beta * residues @ lattice(z + mu - sigma(z).ravel()).real


class Reference:
    """The reference for one case. Its solutions are (2, n_iw) arrays of G and Sigma."""

    def __init__(self, lattice, beta, u, density, iw):
        self.lattice = lattice
        self.beta = beta
        self.u = u
        self.density = density
        self.iw = iw

    def solve_free(self, mu):
        def compute_excess(mu):
            return compute_density(self.lattice, self.beta, mu, np.zeros_like) - self.density

        if self.density is not None:
            mu = brentq(compute_excess, -20, 20, xtol=1e-12)
        return np.array([self.lattice(self.iw + mu), 0 * self.iw])

    def iterate(self, mu, sigma_iw, site_count):
        """Return G and Sigma, the density and the last residual of a loop at fixed mu."""

        def compute_weiss(sigma_iw):
            return self.iw - sigma_iw - 1 / self.lattice(self.iw + mu - sigma_iw)

        method = ED(n_bath=site_count, precision=1e-8)
        mixer = AndersonMixer(np.abs(self.iw) ** -0.5)
        weiss_iw = compute_weiss(sigma_iw)
        solution = None
        for _ in range(30):
            solution = method(ImpurityProblem.hubbard(self.beta, self.u, weiss_iw), solution)
            sigma_iw = solution.sigma_iw["up"].ravel()
            image = compute_weiss(sigma_iw)
            next_weiss_iw = mixer.compute_next_iterate(weiss_iw, image, 0.3 * np.abs(image.imag))
            residual = np.abs([image - weiss_iw, next_weiss_iw - weiss_iw]).max()
            if residual < 5e-6:
                break
            weiss_iw = next_weiss_iw
        functions = np.array([self.lattice(self.iw + mu - sigma_iw), sigma_iw])
        density = compute_density(self.lattice, self.beta, mu, solution.sigma["up"])
        return functions, density, residual

    def solve(self, mu, sigma_iw, max_site_count):
        """Return G and Sigma, and their uncertainty: the change due to the last bath site.

        At fixed density, each solution at `mu` is extrapolated linearly to the requested density.
        """
        if self.u == 0:
            return self.solve_free(mu), 0.0
        functions, density, _ = self.iterate(mu, sigma_iw, 4)
        slope = 0
        if self.density is not None:
            step = np.copysign(min(0.1 / self.beta, 2e-3), self.density - density)
            shifted, shifted_density, _ = self.iterate(mu + step, functions[1], 4)
            slope = (shifted - functions) / (shifted_density - density)
        exact = functions + slope * ((self.density or 0) - density)
        for site_count in range(5, max_site_count + 1):
            previous = exact
            functions, density, residual = self.iterate(mu, functions[1], site_count)
            exact = functions + slope * ((self.density or 0) - density)
            change = compute_error(previous, exact)
            if change < REFERENCE_TOLERANCE:
                break
        return exact, change + 10 * residual + 0.2 * compute_error(functions, exact)


def compute_error(functions, exact):
    """Return the error of G and Sigma as doc/conventions.md defines it, for D = 1."""
    error_g, error_sigma = np.abs(functions - exact).max(axis=1)
    sigma_scale = 10 * np.abs(exact[1] - exact[1, -1].real).max() + 0.05
    return max(error_g / np.abs(exact[0]).max(), error_sigma / sigma_scale)


def run_case(index, arguments):
    """Print one case, and return its verdict and error."""
    region, name, lattice, beta, u, filling = draw_case(arguments.seed, index)
    print(f"{index:3} {region:12} {name:10} beta {beta:5.1f} U {u:5.3f} {filling}", end=" ")
    solver = LatticeSolver(beta, SPINS)
    start = time.process_time()

    def check_timeout(_):
        if time.process_time() - start > arguments.timeout:
            raise TimeoutError

    h_int = make_hubbard_interaction(u)
    try:
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            solver.solve(h_int=h_int, lattice=lattice, progress=check_timeout, **filling)
    except TimeoutError:
        return "timed out", np.nan
    seconds = time.process_time() - start
    print(f"{solver.method_used} {seconds:.1f} s, estimate {solver.error_estimate:.1e}", end=" ")
    if solver.error_estimate > DEFAULT_TOLERANCE:
        return "not accepted", np.nan

    solution = solver.solution
    functions = np.array([solution.g_iw["up"].ravel(), solution.sigma_iw["up"].ravel()])
    density = filling.get("density")
    if density == 1 and solver.phase == "insulator" and solver.mu == lattice.mean + u / 2:
        density = None  # the documented choice of mu in a Mott gap
    path = arguments.cache / f"{arguments.seed}_{index}_{arguments.max_sites}.npz"
    if not path.exists() or abs(np.load(path)["mu"] - solver.mu) > 1e-3:
        reference = Reference(lattice, beta, u, density, solution.problem.iw)
        exact, uncertainty = reference.solve(solver.mu, functions[1], arguments.max_sites)
        np.savez(path, exact=exact, uncertainty=uncertainty, mu=solver.mu)
    stored = np.load(path)
    error = compute_error(functions, stored["exact"])
    uncertainty = float(stored["uncertainty"])
    print(f"error {error:.1e} +- {uncertainty:.1e}", end=" ")
    if error + uncertainty <= ERROR_LIMIT:
        return "passed", error
    return "FAILED" if error - uncertainty > ERROR_LIMIT else "reference too uncertain", error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=308)
    parser.add_argument("--indices", type=int, nargs="+", help="run only these cases")
    parser.add_argument("--max-sites", type=int, default=7, help="of the reference's bath")
    parser.add_argument("--timeout", type=float, default=np.inf, help="CPU seconds for one solve")
    default_cache = Path(tempfile.gettempdir()) / "mldmft_lattice_search"
    parser.add_argument("--cache", type=Path, default=default_cache, help="a directory")
    parser.add_argument("--resume", action="store_true", help="skip the cases of an earlier run")
    arguments = parser.parse_args()
    arguments.cache.mkdir(exist_ok=True)
    outcomes = []
    for index in arguments.indices or range(arguments.count):
        path = arguments.cache / f"{arguments.seed}_{index}.json"
        if not (arguments.resume and path.exists()):
            outcome = run_case(index, arguments)
            print(outcome[0], flush=True)
            path.write_text(json.dumps(outcome))
        outcomes.append(json.loads(path.read_text()))
    verdicts = Counter(verdict for verdict, _ in outcomes)
    largest = np.nanmax([error for _, error in outcomes]) / DEFAULT_TOLERANCE
    print(f"{len(outcomes)} calls: {dict(verdicts)}")
    print(f"Largest error of an accepted answer: {largest:.2f} times the tolerance")
    raise SystemExit(verdicts["FAILED"] > 0)


if __name__ == "__main__":
    main()
