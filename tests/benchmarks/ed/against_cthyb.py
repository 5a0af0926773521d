"""ED() beside CTHYB, the independent check for continuous baths.

CTHYB runs for about --seconds of processor time, and its result is kept in --cache. Without
--seconds it runs for as long as ED took, which shows its noise at equal time.
"""

import argparse
import time
from pathlib import Path

import models
import numpy as np

from triqs_mldmft import ED
from triqs_mldmft.errors import UnsupportedError

PROBLEMS = {
    "three_orbitals": models.make_three_orbital_problem,
    "polarised": models.make_polarised_problem,
    "matrix_bath": models.make_matrix_bath_problem,
    "dimer": models.make_dimer_problem,
    "plaquette": models.make_plaquette_problem,
    "spin_orbit": models.make_spin_orbit_problem,
    "five_orbital_insulator": models.make_five_orbital_insulator,
    "five_orbital_metal": models.make_five_orbital_metal,
}
TRIAL_CYCLES = 200


def time_cthyb(problem, cycle_count):
    start = time.process_time()
    options = {"n_warmup_cycles": 100 + cycle_count // 50, "length_cycle": 100, "verbosity": 0}
    solver = models.solve_problem(problem, method="cthyb", n_cycles=cycle_count, **options)[0]
    return solver, time.process_time() - start


def run_cthyb(problem, seconds):
    """Return G, the noise and the processor time of a run of at least `seconds`."""
    cycle_count = TRIAL_CYCLES
    solver, elapsed = time_cthyb(problem, cycle_count)
    while elapsed < seconds:
        is_calibrated = elapsed > seconds / 40
        cycle_count = int(cycle_count * (1.25 * seconds / elapsed if is_calibrated else 3))
        solver, elapsed = time_cthyb(problem, cycle_count)
    green = np.array(list(solver.solution.g_iw.values()))
    return {"green": green, "noise": solver.error_estimate, "seconds": elapsed}


def compare_methods(name, seconds, cache_directory):
    problem = PROBLEMS[name]()
    start = time.process_time()
    solution = ED()(problem)
    ed_seconds = time.process_time() - start
    print(f"{name}: ED in {ed_seconds:.1f} s, estimate {solution.error_estimate:.1e}", flush=True)
    path = cache_directory / f"{name}_{seconds}.npz"
    try:
        if not path.exists():
            np.savez(path, **run_cthyb(problem, seconds or ed_seconds))
    except UnsupportedError as error:
        print(f"  no CTHYB run: {error}")
        return
    green = np.array(list(solution.g_iw.values()))
    with np.load(path) as run:
        difference = np.abs(run["green"] - green).max() / np.abs(green).max()
        print(f"  CTHYB in {run['seconds']:.0f} s, noise {run['noise']:.1e}")
        print(f"  G differs by {difference:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=PROBLEMS)
    parser.add_argument("--seconds", type=int, default=0)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    ED()(models.make_polarised_problem())  # loads the kernels
    for problem_name in arguments.names:
        compare_methods(problem_name, arguments.seconds, arguments.cache)
