"""A random search for answers of Solver that are accepted and wrong.

    ./run python tests/benchmarks/solver_search.py [--count 480] [--first-seed 1000]

One orbital with two to five bath levels, some near or past the last frequency, and n_iw from 20.
The reference is a dense diagonalisation. An answer is accepted if its estimate is within the
tolerance. The exit status is 1 if an accepted answer has over 1.5 times the tolerance as its error.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from discrete_hubbard import DiscreteHubbardModel
from triqs_mldmft.errors import AccuracyError, InputError, UnsupportedError
from triqs_mldmft.ml.sampling import draw_log_uniform

METHODS = ("auto", "auto", "auto", "ed", "learned", "ipt")
MAX_RATIO = 1.5


def draw_case(seed):
    """Return a model, n_iw and a tolerance."""
    rng = np.random.default_rng(seed)
    n_iw = int(draw_log_uniform(rng, 20, 100)) if rng.random() < 0.6 else rng.choice([200, 1025])
    beta = draw_log_uniform(rng, 5, 300 if n_iw > 100 else 100)
    last_frequency = (2 * n_iw - 1) * np.pi / beta
    site_count = rng.choice([2, 3, 4, 5], p=[0.1, 0.2, 0.4, 0.3])
    energies = rng.uniform(-1.5, 1.5, site_count)
    hoppings = rng.uniform(0.05, 0.45, site_count)
    for site in range(rng.integers(site_count)):
        energy = last_frequency * draw_log_uniform(rng, 0.2, 20)
        energies[site] = rng.choice([-1, 1]) * energy
        hoppings[site] = min(draw_log_uniform(rng, 0.01, 0.25) * energy, np.sqrt(2 * energy))
    u = rng.uniform(0.2, 5)
    mu = u * rng.uniform(-0.1, 1.1) - np.sum(hoppings**2 * energies / (energies**2 + 4))
    field = rng.uniform(0, 3 / beta) * (rng.random() < 0.2)
    tolerance = rng.choice([2e-3, 2e-3, 5e-4, 1e-2])
    return DiscreteHubbardModel(beta, u, mu, energies, hoppings, field), int(n_iw), tolerance


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=480)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    outcomes = Counter()
    ratios = []
    covered = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        model, n_iw, tolerance = draw_case(seed)
        method = METHODS[seed % len(METHODS)]
        try:
            solver = model.run_solver(n_iw, method=method, tolerance=tolerance)
        except (AccuracyError, InputError, UnsupportedError) as error:
            outcomes[f"{method}: {type(error).__name__}"] += 1
            continue
        if solver.error_estimate > tolerance:
            outcomes[f"{method}: estimate above the tolerance"] += 1
            continue
        outcomes[f"{method}: accepted from {solver.method_used}"] += 1
        error = model.compute_error(solver)
        ratios.append(error / tolerance)
        covered.append(error <= solver.error_estimate)
        if error > tolerance:
            print(
                f"seed {seed}: {solver.method_used}, n_iw {n_iw}, error {error:.1e}, "
                f"estimate {solver.error_estimate:.1e}, tolerance {tolerance:g}"
            )
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}")
    print(
        f"{arguments.count} calls, {len(ratios)} accepted; the estimate covers "
        f"{np.mean(covered):.0%} of their errors; worst error / tolerance {max(ratios):.2f}"
    )
    sys.exit(int(max(ratios) > MAX_RATIO))


if __name__ == "__main__":
    main()
