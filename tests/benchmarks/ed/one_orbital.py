"""The bath fit and ED for one orbital: speed beside TRIQS, and the error estimate."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from triqs.gf.tools import discretize_bath

sys.path.insert(0, str(Path(__file__).parents[1]))

from common import draw_held_out_problem, make_solver, map_parallel, measure_seconds, measure_t5

from solver_cases import make_bethe_problem, make_hubbard_interaction
from triqs_mldmft import ED, Bethe, fit_bath
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.convert import gf
from triqs_mldmft.numerics.matsubara import compute_frequencies


def compare_bath_fits():
    iw = 1j * compute_frequencies(50, 1025)
    for name, values in (
        ("metal", Bethe()(iw - 0.2) / 4),
        ("gapped", (Bethe()(iw - 1.6) + Bethe()(iw + 1.6)) / 8),
    ):
        delta = gf.triqs.Gf(
            mesh=gf.make_matsubara_mesh(50, 1025),
            data=gf.extend_to_negative_frequencies(values.reshape(-1, 1, 1)),
        )
        start = time.perf_counter()
        peer_fit = gf.get_positive_frequencies(discretize_bath(delta, 5, eps0=2.0, V0=0.2)[2])
        peer_seconds = time.perf_counter() - start
        seconds = measure_seconds(partial(fit_bath, delta, 5))
        for power in 1, 0:
            peer_residual = np.mean(np.abs(peer_fit.ravel() - values) ** 2 * iw.imag**-power)
            residual = fit_bath(delta, 5, power=power).residual
            print(f"fit_bath, {name}, weight w^-{power}: {residual:.1e}, TRIQS {peer_residual:.1e}")
        print(f"  {1e3 * seconds:.1f} ms, {peer_seconds / seconds:.0f} times faster than TRIQS")


def solve_with_new_solver(problem, n_bath):
    make_solver(problem, method=ED(n_bath=n_bath)).solve(h_int=make_hubbard_interaction())


def measure_speed():
    t5 = measure_t5()
    for n_bath, beta in (5, 50), (7, 100):
        for shift in 0, 0.4:
            problem = make_bethe_problem(beta, 2, shift)
            seconds = measure_seconds(partial(solve_with_new_solver, problem, n_bath))
            print(f"{n_bath} sites, beta = {beta}, mu - U/2 = {shift}:", end=" ")
            print(f"{1e3 * seconds:.1f} ms, T5 / {t5 / seconds:.1f}")


def compute_estimate_and_error(index):
    problem = draw_held_out_problem(10_000 + index, (20, 200))[2]
    solution = ED()(problem)
    larger = ED(n_bath=min(len(solution.bath[0].energies) + 2, 9))(problem)
    return solution.error_estimate, compute_solution_error(solution, larger)


def measure_coverage(count, jobs):
    estimates, errors = np.transpose(map_parallel(compute_estimate_and_error, range(count), jobs))
    coverage = np.mean(errors <= estimates)
    ratio = np.median(estimates / (errors + 1e-16))
    print(f"{count} problems against two more sites: the estimate covers {coverage:.1%},")
    print(f"  and is {ratio:.1f} times the error in the median; worst error {errors.max():.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=160)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    compare_bath_fits()
    measure_speed()
    measure_coverage(arguments.count, arguments.jobs)
