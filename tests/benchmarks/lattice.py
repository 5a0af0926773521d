"""LatticeSolver's shipped model against the ED loop, at parameters outside its database."""

import argparse
import time
from functools import partial

import numpy as np
from common import SPINS, get_held_out_lattice, map_parallel

from solver_cases import make_hubbard_interaction
from triqs_mldmft import (
    ED,
    Bethe,
    Cubic,
    LatticeProblem,
    LatticeSolver,
    Learned,
    Square,
    solve_dmft,
)
from triqs_mldmft.lattice_problem import DMFTResult

FAMILIES = ("cubic", "square", "bethe", "cubic", "bcc", "triangular")
REGIONS = ("domain",) * 5 + ("half filling", "transition")


def draw_problem(index, families):
    """Return a problem, its family and region. Only cubic, square and Bethe were trained on."""
    rng = np.random.default_rng([2028, index])
    family = families[index % len(families)]
    region = REGIONS[index % len(REGIONS)]
    t = rng.uniform(0.1, 2)
    if family in ("cubic", "square"):
        lattice = (Cubic if family == "cubic" else Square)(t, t * rng.uniform(-0.3, 0.3))
    else:
        lattice = Bethe(t) if family == "bethe" else get_held_out_lattice(family)
    beta = np.exp(rng.uniform(np.log(10), np.log(100)))
    u = rng.uniform(0.1, 5)
    filling = {"density": rng.uniform(0.6, 1.4) if region == "domain" else 1.0}
    if region == "transition":
        beta = rng.uniform(20, 50 if index % 2 else 100)
        u = rng.uniform(2.2, 2.5)
        filling = {"mu": (u / 2 + rng.choice([0, rng.normal(0, 0.1)])) * lattice.D}
    return LatticeProblem(lattice, beta / lattice.D, u * lattice.D, **filling), family, region


def score_problem(index, families):
    problem, family, region = draw_problem(index, families)
    exact = solve_dmft(problem, ED(tolerance=2e-4, max_bath=7), surrogate=Learned())
    if region == "domain" and index % 2:  # users give mu as often as the density
        problem = problem.at_mu(exact.mu)
    solver = LatticeSolver(problem.beta, SPINS)
    for _ in range(2):  # the first may load the models
        start = time.perf_counter()
        solver.solve(
            h_int=make_hubbard_interaction(problem.u),
            lattice=problem.lattice,
            mu=problem.mu,
            density=problem.density,
        )
        seconds = time.perf_counter() - start
        if solver.method_used == "loop":
            break
    error = DMFTResult(problem, solver.mu, solver.solution, True, 0).distance(exact)
    learned = solver.method_used == "learned"
    same_phase = solver.phase == exact.phase
    return family, region, learned, same_phase, error, solver.error_estimate, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=420)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument(
        "--families", nargs="+", default=FAMILIES, help="fcc and honeycomb are also known"
    )
    arguments = parser.parse_args()
    rows = map_parallel(
        partial(score_problem, families=arguments.families), range(arguments.count), arguments.jobs
    )
    family, region, learned, same_phase, error, estimate, seconds = map(
        np.array, zip(*rows, strict=True)
    )
    groups = {name: region == name for name in REGIONS} | {
        f"  {f}": (family == f) & (region == "domain") for f in arguments.families
    }
    for name, mask in groups.items():
        print(
            f"{name:13} {mask.sum():4} points, {learned[mask].mean():4.0%} without a loop, "
            f"error: median {np.median(error[mask]):.1e}, worst {error[mask].max():.1e}; "
            f"wrong phase: {np.sum(~same_phase[mask])}"
        )
    print(
        f"The estimate covers the error in {np.mean(error <= estimate):.1%}; "
        f"worst points: {np.argsort(-error)[:3]}"
    )
    for name, mask in ("Without a loop", learned), ("With a loop", ~learned):
        print(
            f"{name}: median {1e3 * np.median(seconds[mask]):.1f} ms, "
            f"99 % {1e3 * np.quantile(seconds[mask], 0.99):.1f} ms"
        )
