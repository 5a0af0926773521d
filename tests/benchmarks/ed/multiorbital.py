"""ED() on two- and three-orbital problems: time, error and error estimate.

The reference is a combination of higher order, at a quarter of the tolerance. Seeds below 100
calibrated the estimate, so the default seeds start at 1000. References are kept in --cache.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from common import measure_t5
from multiorbital_problems import draw_problem

from triqs_mldmft import ED
from triqs_mldmft.accuracy import compute_sigma_scale
from triqs_mldmft.problem import DEFAULT_TOLERANCE

REFERENCE_METHOD = ED(tolerance=DEFAULT_TOLERANCE / 4)


def tabulate_solution(solution):
    """Return the arrays that `compute_table_error` compares."""
    sigma = np.array(list(solution.sigma_iw.values()))
    constants = np.array([poles.constant for poles in solution.sigma.values()])[:, None]
    weight = max(bath.weight.max() for bath in solution.bath)
    return {
        "sigma": sigma,
        "green": np.array(list(solution.g_iw.values())),
        "sigma_scale": compute_sigma_scale(np.abs(sigma - constants).max(), weight),
        "estimate": solution.error_estimate,
    }


def compute_table_error(table, reference):
    green_error = np.abs(table["green"] - reference["green"]).max()
    sigma_error = np.abs(table["sigma"] - reference["sigma"]).max()
    return max(
        green_error / np.abs(reference["green"]).max(), sigma_error / reference["sigma_scale"]
    )


def load_case(seed, orbital_count, cache_directory):
    """Return a problem, its description and its reference, which is computed once."""
    path = cache_directory / f"{orbital_count}_orbitals_{seed}.npz"
    problem, description = draw_problem(seed, orbital_count)
    if not path.exists():
        np.savez(path, **tabulate_solution(REFERENCE_METHOD(problem)))
    with np.load(path) as reference:
        return problem, description, dict(reference)


def measure_case(seed, orbital_count, cache_directory):
    problem, description, reference = load_case(seed, orbital_count, cache_directory)
    start = time.perf_counter()
    solution = ED()(problem)
    seconds = time.perf_counter() - start
    error = compute_table_error(tabulate_solution(solution), reference)
    print(
        f"{seed} {description}: {seconds:.2f} s, estimate {solution.error_estimate:.1e}, "
        f"error {error:.1e}, reference {reference['estimate']:.1e}",
        flush=True,
    )
    return seconds, solution.error_estimate, error, float(reference["estimate"])


def print_summary(label, rows, t5):
    seconds, estimates, errors, uncertainties = np.transpose(rows)
    excesses = np.maximum(errors - uncertainties, 0)
    is_accepted = estimates <= DEFAULT_TOLERANCE
    is_resolved = uncertainties <= estimates / 3
    print(f"{label}, {len(rows)} problems:")
    print(f"  estimate within the tolerance: {is_accepted.mean():.0%}")
    print(f"  error within the tolerance: {np.mean(excesses <= DEFAULT_TOLERANCE):.0%}")
    print(f"  time / T5: median {np.median(seconds) / t5:.2f}, maximum {seconds.max() / t5:.1f}")
    print(f"  the estimate covers {np.mean(excesses <= estimates):.0%} of the errors beyond the")
    print(f"  reference's uncertainty, and {np.mean(errors <= estimates):.0%} of the whole errors")
    print(f"  largest whole error of an accepted answer: {errors[is_accepted].max():.1e}")
    ratio = np.median(estimates[is_resolved] / errors[is_resolved])
    print(f"  median estimate / error: {ratio:.1f}, on {is_resolved.sum()} with a tight reference")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--counts", type=int, nargs=2, default=(70, 30), metavar=("TWO", "THREE"))
    parser.add_argument("--references-only", action="store_true")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    t5 = measure_t5()
    ED()(draw_problem(0, 2)[0])  # compiles the kernels
    for orbital_count, count in zip((2, 3), arguments.counts, strict=True):
        function = load_case if arguments.references_only else measure_case
        seeds = range(arguments.first_seed, arguments.first_seed + count)
        rows = [function(seed, orbital_count, arguments.cache) for seed in seeds]
        if rows and not arguments.references_only:
            print_summary(f"{orbital_count} orbitals", rows, t5)
    print(f"T5 = {t5:.2f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
