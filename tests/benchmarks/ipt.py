"""IPT against exact diagonalisation: its error, the coverage of its estimate, and its time."""

import time

import numpy as np

from triqs_mldmft import ED, IPT
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.lattice import Bethe
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem


def draw_problem(rng, is_doped):
    beta = np.exp(rng.uniform(np.log(5), np.log(100)))
    u = rng.uniform(0.3, 5)
    shift = is_doped * rng.uniform(0, 0.5 + u / 2)
    iw = 1j * compute_frequencies(beta, 1025)
    sigma = u * u / 4 / (iw + 1j * rng.choice([0, 0.3, 1, 3]))  # from insulating to metallic
    weiss = Bethe()(iw - shift / (1 + u) - sigma) / 4 + shift - u / 2
    return ImpurityProblem.hubbard(beta, u, weiss)


def score_problem(problem):
    """Return IPT's error, its estimate and its CPU time."""
    start = time.process_time()
    solution = IPT()(problem)
    seconds = time.process_time() - start
    return compute_solution_error(solution, ED(n_bath=5)(problem)), solution.error_estimate, seconds


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for label, is_doped in ("half filling", False), ("doped", True):
        rows = [score_problem(draw_problem(rng, is_doped)) for _ in range(60)]
        error, estimate, seconds = np.transpose(rows)
        print(f"{label}: {1e3 * np.median(seconds):.0f} ms")
        print(
            f"  error {np.median(error):.3f} (median), {np.quantile(error, 0.9):.3f} (90 %); "
            f"the estimate covers {np.mean(error <= estimate):.0%} and is "
            f"{np.median(estimate / error):.1f} times it"
        )
