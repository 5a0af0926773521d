"""The learned impurity solver: accuracy, calibration, physics and speed, on held-out families."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial

import numpy as np
from common import (
    SPINS,
    draw_held_out_problem,
    make_solver,
    map_parallel,
    measure_seconds,
    measure_t5,
)

from solver_cases import make_bethe_problem, make_hubbard_interaction
from triqs_mldmft import ED, IPT, Bethe, LatticeProblem, Learned, Solver, solve_dmft
from triqs_mldmft.accuracy import BLEND_START_FRACTION, compute_solution_error
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import UnsupportedError
from triqs_mldmft.observables import compute_density, compute_quasiparticle_weight
from triqs_mldmft.problem import DEFAULT_TOLERANCE, compute_relative_error

REFERENCE = ED(tolerance=1e-4, max_bath=7)
BATH_SIZES = (2, 3, 4, 5, 6)
BASELINES = {"IPT": IPT()} | {f"ED {n}": ED(n_bath=n) for n in BATH_SIZES}
#: Every baseline is run on one problem in this many.
BASELINE_INTERVAL = 11


def score_problem(index):
    problem, family, clean = draw_held_out_problem(index)
    exact = REFERENCE(clean)
    # Input noise is not the solver's error: the reference keeps its Sigma, with the noisy input.
    exact = replace(exact, problem=problem)
    row = {"family": family, "polarised": index % 8 < 2, "uncertainty": exact.error_estimate}
    baselines = BASELINES if index % BASELINE_INTERVAL == 0 else {"ED 3": BASELINES["ED 3"]}
    row |= {
        name: compute_solution_error(method(problem), exact) for name, method in baselines.items()
    }
    try:
        ours = Learned()(problem)
    except UnsupportedError:
        return row | {"error": np.inf, "estimate": np.inf}
    sigma, exact_sigma = (s.sigma_iw["up"].ravel() for s in (ours, exact))
    z, exact_z = (
        compute_quasiparticle_weight(values, problem.beta) for values in (sigma, exact_sigma)
    )
    green = np.abs(exact.g_iw["up"][:2].imag)
    regime = "weak metal" if exact_z > 0.6 else "correlated metal"
    if green[0] < green[1] and abs(compute_density(exact) - 1) < 0.01:
        regime = "insulator"
    return row | {
        "error": compute_solution_error(ours, exact),
        "estimate": ours.error_estimate,
        "regime": regime,
        "Im Sigma(iw0), relative": abs(sigma[0].imag - exact_sigma[0].imag)
        / (abs(exact_sigma[0].imag) + 1e-12),
        "Z": abs(z - exact_z),
        "density": abs(compute_density(ours) - compute_density(exact)),
    }


def report_accuracy(count, jobs):
    rows = map_parallel(score_problem, range(count), jobs)
    error, estimate, polarised, uncertainty, three_site_error = (
        np.array([row[name] for row in rows])
        for name in ("error", "estimate", "polarised", "uncertainty", "ED 3")
    )
    accepted = estimate <= BLEND_START_FRACTION * DEFAULT_TOLERANCE
    families = np.array([row["family"] for row in rows])
    print(f"{count} problems; median estimate of the reference: {np.median(uncertainty):.0e}")
    print(
        f"Answered on the learned path: {accepted.mean():.1%}; "
        f"spin-polarised: {accepted[polarised].mean():.1%}"
    )
    for name, values in (
        ("Error", error),
        ("  beyond the reference's uncertainty", (error - uncertainty).clip(0)),
    ):
        print(
            f"{name}: median {np.median(values):.1e}, "
            f"90 % {np.quantile(values, 0.9, method='higher'):.1e}"
        )
    excess = error[accepted] / DEFAULT_TOLERANCE
    print(
        f"Of {accepted.sum()} accepted, {np.mean(excess > 1):.2%} exceed the tolerance; "
        f"worst {excess.max():.2f} times"
    )
    print(f"The estimate covers the error in {np.mean(error <= estimate + uncertainty):.1%}")
    print(
        f"ED with 3 sites: median {np.median(three_site_error):.1e}, "
        f"{np.median(three_site_error) / np.median(error):.1f} times ours"
    )
    for family in np.unique(families):
        selected = families == family
        print(
            f"  {family:11} accepted {accepted[selected].mean():4.0%}, "
            f"median error {np.median(error[selected]):.1e}"
        )
    for regime in "weak metal", "correlated metal", "insulator":
        selected = [row for row in rows if row.get("regime") == regime]
        names = ("Im Sigma(iw0), relative", "Z", "density")
        pairs = (np.quantile([row[name] for row in selected], [0.5, 0.9]) for name in names)
        texts = (
            f"{name} {median:.0e} / {high:.0e}"
            for name, (median, high) in zip(names, pairs, strict=True)
        )
        print(f"  {regime} ({len(selected)}), median / 90 %:", "; ".join(texts))
    return {
        name: [row[key] for row in rows[::BASELINE_INTERVAL]]
        for name, key in ({"learned": "error"} | {n: n for n in BASELINES}).items()
    }


def iterate_without_mixing(solver, u, green, steps=3000, staggered=False):
    """Run a user's loop on the half-filled Bethe lattice, from the (2, n_iw) G of the two spins."""
    iw = 1j * np.pi / solver.beta * np.arange(1, 2050, 2)
    for _ in range(steps):
        g0 = 1 / (iw + u / 2 - green[:: -1 if staggered else 1] / 4)
        gf.fill_both_signs(solver.G0_iw, {"up": g0[0, :, None, None], "down": g0[1, :, None, None]})
        solver.solve(h_int=make_hubbard_interaction(u))
        previous = green
        green = np.array([gf.get_positive_frequencies(g).ravel() for _, g in solver.G_iw])
        if np.abs(green - previous).max() < 1e-5:
            break
    return green


def bisect_phase_boundary(is_metal, low=2.2, high=2.7):
    while high - low > 0.005:
        middle = (low + high) / 2
        if is_metal(middle):
            low = middle
        else:
            high = middle
    return (low + high) / 2


def is_user_loop_metallic(beta, start, u):
    iw = 1j * np.pi / beta * np.arange(1, 2050, 2)
    green = Bethe()(iw - (start == "insulator") * u * u / 4 / iw)
    green = iterate_without_mixing(Solver(beta, SPINS), u, np.array([green, green]))
    return green[0, 0].imag < green[0, 1].imag


def is_ed_loop_metallic(beta, start, u):
    problem = LatticeProblem(Bethe(), beta, u, mu=u / 2)
    return solve_dmft(problem, ED(n_bath=6), start=start, surrogate=Learned()).phase == "metal"


def iterate_antiferromagnet(beta, method, seed, steps):
    """Return the staggered moment at U = 2 D in each of `steps` iterations from a seed."""
    solver = Solver(beta, SPINS, method=method)
    iw = 1j * np.pi / beta * np.arange(1, 2050, 2)
    green = iterate_without_mixing(solver, 2.0, np.array([Bethe()(iw)] * 2))
    moments = []
    green = 1 / (1 / green + [[seed], [-seed]])
    for _ in range(steps):
        green = iterate_without_mixing(solver, 2.0, green, 1, staggered=True)
        moments.append(np.subtract(*solver.orbital_occupations.values()).item())
    return moments


def report_physics():
    worst = 0
    for beta, u, shift in (10, 1, 0), (25, 2, 0.2), (50, 3, 1), (100, 1.5, 0), (100, 4, 0):
        for field in 1e-6, 1e-4, 1e-2:
            problem = make_bethe_problem(beta, u, shift, field)
            methods = (Learned(), ED(n_bath=7, precision=1e-11))  # resolves the smallest field
            ours, exact = (
                np.subtract(*method(problem).occupations.values()).item() for method in methods
            )
            worst = max(worst, abs(ours / exact - 1))
    print(f"Response to fields of 1e-6 to 1e-2 D: at worst {worst:.2%} from ED")
    for method in "learned", ED(n_bath=5):
        growth = [
            np.divide(*iterate_antiferromagnet(beta, method, 1e-3, 10)[:-3:-1])
            for beta in (9, 10, 11)
        ]
        neel = np.polyval(np.polyfit(growth, 1 / np.array([9, 10, 11]), 2), 1)
        moment = iterate_antiferromagnet(14, method, 0.3, 30)[-1]
        print(
            f"Antiferromagnet, U = 2, {method}: T_N = {neel:.5f}, moment at beta = 14: {moment:.5f}"
        )
    for beta, qmc in (50, (2.327, 2.419)), (100, (2.319, 2.565)):
        user_bounds, ed_bounds = (
            [
                round(bisect_phase_boundary(partial(test, beta, start)), 3)
                for start in ("insulator", "metal")
            ]
            for test in (is_user_loop_metallic, is_ed_loop_metallic)
        )
        print(
            f"Coexistence at beta D = {beta}: plain loops {user_bounds}, ED loop {ed_bounds}, "
            f"QMC {list(qmc)}"
        )


def measure_cthyb():
    """Return CTHYB's median time and error, and print the time it would need for our error."""
    points = []
    ratios = []
    for index in 2, 3, 4, 5, 6:
        problem = draw_held_out_problem(index)[2]
        exact = REFERENCE(problem)
        qmc = make_solver(problem, method="cthyb")
        ours = make_solver(problem, method="learned")
        start = time.perf_counter()
        qmc.solve(
            h_int=make_hubbard_interaction(problem.u),
            n_cycles=100_000,
            n_warmup_cycles=2000,
            verbosity=0,
        )
        qmc_seconds = time.perf_counter() - start
        learned_seconds = measure_seconds(
            partial(ours.solve, h_int=make_hubbard_interaction(problem.u))
        )
        noise, error = (compute_relative_error(s.solution.g_iw, exact.g_iw) for s in (qmc, ours))
        points.append((qmc_seconds, noise))
        ratios.append(qmc_seconds * (noise / (error + exact.error_estimate)) ** 2 / learned_seconds)
    print(
        f"CTHYB extrapolated to our error takes {np.median(ratios):.0e} times as long "
        f"(least: {min(ratios):.0e})"
    )
    return np.median(points, axis=0)


COLD_START_SCRIPT = """
import time, triqs.gf as g, triqs.operators as o
start = time.perf_counter()
from triqs_mldmft import Solver
S = Solver(50, [("up", 1), ("down", 1)])
S.G0_iw << g.inverse(g.iOmega_n + 1 - 0.25 * g.SemiCircular(1))
S.solve(h_int=2 * o.n("up", 0) * o.n("down", 0))
print(time.perf_counter() - start)
"""


def measure_speed():
    problems = [draw_held_out_problem(k * BASELINE_INTERVAL)[0] for k in range(25)]
    times = {}
    for name, method in ({"learned": "learned"} | BASELINES).items():
        calls = [
            partial(make_solver(p, method=method).solve, h_int=make_hubbard_interaction(p.u))
            for p in problems
        ]
        times[name] = np.median(
            [measure_seconds(call, 15 if name == "learned" else 1) for call in calls]
        )
    # Interleaved, so that both are measured under the same load.
    calls = [
        partial(make_solver(p, method="learned").solve, h_int=make_hubbard_interaction(p.u))
        for p in problems
    ]
    ratio = np.median(
        [measure_t5(1) / np.median([measure_seconds(call, 15) for call in calls]) for _ in range(5)]
    )
    print(
        f"A warm solve(): {1e3 * times['learned']:.2f} ms, {ratio:.0f} times faster than AtomDiag"
    )
    with tempfile.TemporaryDirectory() as cache_directory:
        run = partial(
            subprocess.check_output,
            [sys.executable, "-c", COLD_START_SCRIPT],
            env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
        )
        first, *later = (float(run().split()[-1]) for _ in range(4))
    print(
        f"Import to first answer: {np.median(later):.2f} s; with an empty numba cache {first:.1f} s"
    )
    return times


def plot_error_against_time(errors, times, qmc, path):
    from matplotlib.figure import Figure

    ax = Figure((5.6, 3.9), layout="constrained").subplots()
    for name, values in errors.items():
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9], method="higher")
        print(f"  {name:8} {1e3 * times[name]:6.1f} ms, median error {median:.1e}, 90 % {high:.1e}")
        colour = {"learned": "#d1495b", "IPT": "#edae49"}.get(name, "#2b7bba")
        ax.errorbar(
            times[name],
            median,
            [[median - low], [high - median]],
            fmt="o",
            color=colour,
            elinewidth=1,
        )
        ax.annotate(
            name,
            (times[name], high),
            (0, 3),
            textcoords="offset points",
            color=colour,
            ha="center",
            size=8,
        )
    t = np.array([0.3, 1e4])
    ax.plot(t, qmc[1] * np.sqrt(qmc[0] / t), "--", color="grey")
    ax.plot(*qmc, "o", color="grey")
    ax.annotate("CTHYB", qmc, (6, 4), textcoords="offset points", color="grey", fontsize=9)
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="seconds per solve",
        ylabel="error (median, 10 % to 90 %)",
        ylim=(1e-6, 3),
    )
    ax.figure.savefig(path, dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2400)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--picture", default="error_against_time.png")
    arguments = parser.parse_args()
    measured = report_accuracy(arguments.count, arguments.jobs)
    report_physics()
    plot_error_against_time(measured, measure_speed(), measure_cthyb(), arguments.picture)
