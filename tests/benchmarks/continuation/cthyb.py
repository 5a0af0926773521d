"""Z from the real CTHYB runs of runs.py, against Z from each problem's noise-free solution.

Both go through the same method, so the difference is the effect of the noise. A run counts with
its worst spin-orbital. ana_cont gets the average over equivalent ones, our errors and the moments.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import peers
import triqs_cthyb  # noqa: F401  (it registers the format of its solver)
from h5 import HDFArchive
from runs import ORBITAL_COUNTS, make_problem, run_cthyb

from triqs_mldmft import Continuation, Solver
from triqs_mldmft.numerics.matsubara import compute_frequencies


def load_solution(index, data_directory):
    """Return our solver's solution of a problem, cached in `data_directory`."""
    with HDFArchive(str(data_directory / f"solution-{index}.h5"), "a") as archive:
        if "S" not in archive:
            problem = make_problem(index)
            solver = problem.make_solver(Solver, method="ed")
            solver.solve(h_int=problem.h_int)
            archive["S"] = solver
        return archive["S"]


def compute_maxent_weight(estimate):
    """Return ana_cont's Z from the data of `estimate`, with the definition of `result.Z`."""
    w_n = compute_frequencies(estimate.beta, len(estimate.values))
    arrays = (array[:200, None, None] for array in (estimate.values, estimate.error))
    sigma = peers.continue_sigma_with_maxent(w_n[:200], *arrays, estimate.constants[0])
    below, above = sigma(np.array([-0.5 + 0.1j, 0.5 + 0.1j]) * w_n[0]).real.ravel()
    return 1 / (1 - (above - below) / w_n[0])


def compute_deviation(found, expected, get_value):
    pairs = {(found.estimates[b][0], expected.estimates[b][0]) for b in expected.estimates}
    return max(abs(get_value(first) / get_value(second) - 1) for first, second in pairs)


def compare_run(index, data_directory, has_peer):
    """Return the relative change of Z from the solver, from its Sigma alone, and with ana_cont.

    The last value is the r.m.s. ratio of the true to the estimated error at low frequency.
    """
    path = run_cthyb(index, data_directory)
    with HDFArchive(str(path), "r") as archive:
        sigma = archive["members"]["Sigma_iw"]
    expected = Continuation().run(load_solution(index, data_directory))
    results = [Continuation().run(path, key="S"), Continuation().run(sigma)]
    row = [compute_deviation(r, expected, lambda e: e.quasiparticle_weight) for r in results]
    row.append(
        compute_deviation(results[0], expected, compute_maxent_weight) if has_peer else np.nan
    )
    found, exact = (next(iter(result.estimates.values()))[0] for result in (results[0], expected))
    deviations = (found.values[:8] - exact.values[:8]) / found.error[:8]
    return [*row, np.sqrt(np.mean(deviations.imag**2))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--without-peer", action="store_true")
    arguments = parser.parse_args()
    arguments.data_directory.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    print("run  orbitals  from the solver  from Sigma alone  ana_cont  true / estimated error")
    rows = []
    for index, orbital_count in enumerate(ORBITAL_COUNTS):
        rows.append(compare_run(index, arguments.data_directory, not arguments.without_peer))
        print(f"{index:3} {orbital_count:9}", *(f"{value:14.1%}" for value in rows[-1]), flush=True)
    for name, values in ("median", np.median(rows, axis=0)), ("worst", np.max(rows, axis=0)):
        print(f"{name:13}", *(f"{value:14.1%}" for value in values))
