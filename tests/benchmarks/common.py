"""What the benchmarks share: problems that no model was trained on, timing, and the unit T5."""

import sys
import time
import timeit
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import wofz

sys.path.insert(0, str(Path(__file__).parents[1]))

from triqs_mldmft import ED, DensityOfStates, Solver, TightBinding
from triqs_mldmft.convert import gf
from triqs_mldmft.impurity.learned.training import samples
from triqs_mldmft.ml.sampling import draw_log_uniform
from triqs_mldmft.problem import ImpurityProblem

SPINS = [("up", 1), ("down", 1)]
_NEIGHBOURS = {
    "triangular": [(1, 0), (0, 1), (1, -1)],
    "fcc": [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, -1, 0), (0, 1, -1), (1, 0, -1)],
    "bcc": [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)],
}
LATTICES = (*_NEIGHBOURS, "honeycomb")
BATHS = ("flat", "pseudogap", "gaussian", "hard gap", "poles", "noisy")


@cache
def get_held_out_lattice(name):
    """Return a lattice with D = 1 and a mean energy of zero."""
    if name == "honeycomb":
        k = np.exp(2j * np.pi * (np.arange(900) + 0.5) / 900)
        energies = np.abs(1 + k + k[:, None] * np.exp(0.001j)).ravel() / np.sqrt(12)
        values, edges = np.histogram(np.r_[energies, -energies], 201)
        return DensityOfStates((edges[1:] + edges[:-1]) / 2, values)
    steps = np.array(
        [np.multiply(sign, step) for sign, step in product((1, -1), _NEIGHBOURS[name])]
    )
    return TightBinding(steps, np.full(len(steps), -0.5 / np.sqrt(len(steps))))


def draw_held_out_bath(rng, name):
    """Return a hybridisation of unit weight."""
    width = draw_log_uniform(rng, 1, 5)
    x = np.linspace(-1, 1, 41)
    centre = rng.choice([0, rng.normal(0, 0.25)]) * width
    if name == "gaussian":
        return lambda z: -1j * np.sqrt(np.pi) / width * wofz((z - centre) / width)
    if name == "poles":
        energies = width * rng.uniform(-1, 1, n := rng.integers(2, 8))
        weights = rng.dirichlet(np.ones(n))
        return lambda z: 1 / (z[:, None] - energies) @ weights
    values = {
        "pseudogap": np.abs(x) ** rng.uniform(0.3, 2),
        "hard gap": 1.0 * (np.abs(x) > rng.uniform(0.06, 0.6)),
    }
    return DensityOfStates(
        width * x + centre * (name != "pseudogap"), values.get(name, np.ones(41))
    )


def draw_held_out_problem(index, betas=(5, 100), polarised=None):
    """Return a problem with V = D / 2 = 1, its family, and the same problem without noise.

    An even index gives a DMFT loop on a lattice, and an odd one a fixed bath. A quarter of the
    problems are spin-polarised.
    """
    rng = np.random.default_rng([2027, index])
    beta = draw_log_uniform(rng, *betas) / 2
    polarised = index % 8 < 2 if polarised is None else polarised
    if index % 2 == 0:
        lattice = get_held_out_lattice(name := str(rng.choice(LATTICES)))
        problem = samples.draw_loop_problems(
            rng, beta, lambda z: lattice(z / 2) / 2, ED(n_bath=3), polarised
        )[-1]
        return problem, name, problem
    name = str(rng.choice(BATHS))
    clean = samples.draw_impurity_problem(
        rng, beta, lambda rng: draw_held_out_bath(rng, name), polarised
    )
    clean = ImpurityProblem.hubbard(beta, min(clean.u, 20), *clean.diagonal_weiss())
    noise = (
        (name == "noisy") * draw_log_uniform(rng, 3e-5, 1e-3) * rng.normal(size=2050).view(complex)
    )
    return (
        ImpurityProblem.hubbard(beta, clean.u, *(w + noise for w in clean.diagonal_weiss())),
        name,
        clean,
    )


def make_solver(problem, **options):
    """Return a `Solver` whose G0_iw is that of a one-orbital problem."""
    solver = Solver(
        problem.beta, SPINS, len(problem.iw), max(10001, 6 * len(problem.iw) + 1), **options
    )
    gf.fill_both_signs(solver.G0_iw, problem.green_iw(dict.fromkeys(("up", "down"), 0)))
    return solver


def measure_seconds(function, repeats=7):
    """Return the median time of a call, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def measure_t5(repeats=3):
    """Return T5: the best time of TRIQS's AtomDiag for one orbital with five bath sites."""
    from triqs.atom_diag import AtomDiag
    from triqs.operators import c, c_dag, n

    h = 2 * n("up", 0) * n("down", 0) - n("up", 0) - n("down", 0)
    sites = [(-0.7, 0.28), (-0.17, 0.2), (0.0, 0.11), (0.17, 0.2), (0.7, 0.28)]
    for spin, (site, (energy, hopping)) in product(("up", "down"), enumerate(sites, 1)):
        h += energy * n(spin, site)
        h += hopping * (c_dag(spin, 0) * c(spin, site) + c_dag(spin, site) * c(spin, 0))
    modes = list(product(("up", "down"), range(6)))
    return min(timeit.repeat(lambda: AtomDiag(h, modes), number=1, repeat=repeats))


def map_parallel(function, items, jobs):
    from joblib import Parallel, delayed

    return Parallel(jobs)(map(delayed(function), items))
