"""Plain DMFT loops on `Solver`, rotated problems, and the speed-up from MPI ranks.

Run "ranks" under mpirun with one rank and with two.
"""

import argparse
import sys
from pathlib import Path

import models
import numpy as np
from scipy.stats import ortho_group

sys.path.insert(0, str(Path(__file__).parents[1]))

from common import measure_t5
from multiorbital_problems import draw_problem

from ed_cases import make_kanamori_tensor
from triqs_mldmft import ED, Bethe

#: -Im Sigma at the first frequencies, from Werner, Gull, Troyer and Millis, "Spin freezing
#: transition and non-Fermi-liquid self-energy in a three-orbital model".
SPIN_FREEZING_VALUES = np.array([0.1896, 0.4164, 0.5710])


def run_loop(beta, tensor, compute_weiss, start, iteration_count, method="ed"):
    """Print each iteration, and return the last solver and the seconds of each solve."""
    sigma = np.ones((models.FREQUENCY_COUNT, 1, 1), complex) * np.eye(len(tensor) // 2) * start
    times = []
    for solver, seconds, change in models.iterate_loop(
        beta, tensor, compute_weiss, sigma, iteration_count, method
    ):
        print(
            f"  {seconds:.2f} s, change {change:.1e}, estimate {solver.error_estimate:.1e}",
            flush=True,
        )
        times.append(seconds)
    return solver, times


def run_srvo3_loop():
    compute_weiss = models.make_degenerate_weiss_map(40, models.make_t2g_band(), 3, 1.0)
    solver, times = run_loop(40, make_kanamori_tensor(3, 4.0, 0.65), compute_weiss, 2.25, 20)
    weight = 1 / (1 - solver.solution.sigma_iw["up"][0, 0, 0].imag * 40 / np.pi)
    print(f"SrVO3: Z = {weight:.3f}; 20 iterations in {sum(times) / measure_t5():.1f} T5")


def run_spin_freezing_loop():
    compute_weiss = models.make_degenerate_weiss_map(50, Bethe(2.0), 3, 1.6)
    tensor = make_kanamori_tensor(3, 8.0, 8 / 6)
    # The first steps need no accuracy, and would take a minute each at the default tolerance.
    solver = run_loop(50, tensor, compute_weiss, 7.0, 16, ED(tolerance=5e-2))[0]
    solver, times = run_loop(50, tensor, compute_weiss, solver.solution.sigma_iw["up"], 8)
    values = -solver.solution.sigma_iw["up"][:3, 0, 0].imag
    deviations = 100 * (values / SPIN_FREEZING_VALUES - 1)
    print(
        f"Spin freezing: {values.round(4)}, off by {deviations.round(1)} %, in {sum(times):.0f} s"
    )


def run_dimer_loop():
    compute_weiss = models.make_cluster_weiss_map(20, (2, 1), 0.8)
    times = run_loop(20, models.make_cluster_tensor(2, 2.0), compute_weiss, 1.0, 12)[1]
    print(f"Dimer: {np.mean(times):.2f} s an iteration, and {max(times):.2f} s at most")


def solve_five_plus_five():
    solver, seconds = models.solve_problem(models.make_five_plus_five_problem())
    occupations = solver.orbital_occupations["up"].diagonal().round(5)
    print(f"5+5: occupations {occupations}, in {seconds / measure_t5():.1f} T5")


def compare_rotated_problems():
    rng = np.random.default_rng(0)
    for seed, orbital_count in (1000, 2), (1001, 2), (1002, 2), (1000, 3), (1001, 3), (1002, 3):
        problem = draw_problem(seed, orbital_count)[0]
        fields = np.reshape(problem.diagonal_weiss(), (2, orbital_count, -1)).swapaxes(1, 2)
        plain = fields[..., None] * np.eye(orbital_count)
        rotation = ortho_group.rvs(orbital_count, random_state=rng)
        tensor = np.einsum(
            "ai,bj,ck,dl,ijkl",
            *[np.kron(np.eye(2), rotation)] * 4,
            problem.interaction,
            optimize=True,
        )
        noise = 1e-8 * rng.normal(size=(*plain.shape[1:], 2)) @ [1, 1j]
        rotated = rotation @ plain @ rotation.T + noise
        results = [
            models.solve_problem(models.make_spin_problem(problem.beta, interaction, *weiss))
            for interaction, weiss in 2 * [(problem.interaction, plain), (tensor, rotated)]
        ]
        expected, green = (solver.solution.g_iw["up"] for solver, _ in results[2:])
        difference = np.abs(rotation.T @ green @ rotation - expected).max() / np.abs(expected).max()
        ratio = results[3][1] / results[2][1]
        print(f"{orbital_count} orbitals: time ratio {ratio:.2f}, difference {difference:.0e}")


def measure_ranks():
    problem = models.make_three_orbital_problem()
    solver, seconds = min((models.solve_problem(problem) for _ in range(3)), key=lambda run: run[1])
    print(f"{seconds:.2f} s; Sigma(iw0) = {solver.solution.sigma_iw['up'][0, 0, 0]!r}")


BENCHMARKS = {
    "srvo3": run_srvo3_loop,
    "spin_freezing": run_spin_freezing_loop,
    "dimer": run_dimer_loop,
    "5+5": solve_five_plus_five,
    "rotated": compare_rotated_problems,
    "ranks": measure_ranks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    arguments = parser.parse_args()
    models.solve_problem(models.make_polarised_problem())  # loads the kernels
    for name in arguments.names:
        BENCHMARKS[name]()
