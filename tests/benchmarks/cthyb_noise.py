"""CTHYB's real error, against its predicted and measured noise and after post-processing.

    ./run python tests/benchmarks/cthyb_noise.py [--orbitals 1 2 3 4 5] [--cache DIRECTORY]

Takes about fifteen minutes. Up to three orbitals the reference is exact diagonalisation, whose own
error is far below the noise. For four and five, the measured noise stands for the real error.
"""

import argparse
import itertools
import pickle
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from h5 import HDFArchive

sys.path.insert(0, str(Path(__file__).parents[1]))

from multiorbital_problems import draw_problem, make_kanamori_tensor

from solver_cases import make_quartic_operator
from triqs_mldmft import ED, Bethe, Solver
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.convert import gf
from triqs_mldmft.cthyb import method, noise
from triqs_mldmft.errors import AccuracyWarning
from triqs_mldmft.io.stored import decode_value, encode_value
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem, compute_relative_error

#: U, the level minus mu, and the bath as a function of z.
ONE_ORBITAL_MODELS = {
    "weak metal": (0.5, -0.25, lambda z: Bethe()(z) / 4),
    "metal": (2.0, -1.0, lambda z: Bethe()(z) / 4),
    "doped": (4.0, -0.5, lambda z: Bethe()(z) / 4),
    "insulator": (3.5, -1.75, lambda z: 0.25 * z / (z * z - 2.5)),
    "local moment": (4.0, -2.0, lambda z: 0.02 * np.log((z + 1) / (z - 1))),
    "strong bath": (5.0, -2.0, lambda z: 4 / z + 1 / (z - 4)),
}
BETAS = (5.0, 20.0, 80.0)
CYCLE_LENGTHS = (10, 50, 200)
#: By the number of orbitals.
STEP_COUNTS = {1: 600_000, 2: 1_000_000, 3: 1_000_000, 4: 300_000, 5: 200_000}
PROBLEM_COUNTS = {2: 24, 3: 16, 4: 2, 5: 2}
FIRST_SEED = 7000
REFERENCE_TOLERANCE = 4e-3


def list_problem_makers(orbital_count):
    """Return a function for each problem, and its length_cycle."""
    if orbital_count == 1:
        return [
            (lambda model=model, beta=beta: make_one_orbital_problem(beta, *model), length)
            for (name, model), beta, length in itertools.product(
                ONE_ORBITAL_MODELS.items(), BETAS, CYCLE_LENGTHS
            )
            if name != "strong bath" or beta <= 20
        ]
    return [
        (lambda seed=seed: make_multiorbital_problem(seed, orbital_count), (50, 200, 20)[seed % 3])
        for seed in range(PROBLEM_COUNTS[orbital_count])
    ]


def make_one_orbital_problem(beta, u, level, bath):
    return ImpurityProblem.hubbard(beta, u, level + bath(1j * compute_frequencies(beta, 1025)))


def make_multiorbital_problem(seed, orbital_count):
    """Return a problem with one block for each spin (odd `seed`) or for each flavour."""
    if orbital_count <= 3:
        problem = draw_problem(FIRST_SEED + seed, orbital_count)[0]
    else:
        beta = 10.0 * (1 + seed)
        weiss = Bethe()(1j * compute_frequencies(beta, 400)) / 4 - 2.5
        blocks = {f"block_{a}": weiss.reshape(-1, 1, 1) for a in range(2 * orbital_count)}
        problem = ImpurityProblem(beta, blocks, make_kanamori_tensor(orbital_count, 2.0, 0.3))
    if seed % 2 == 0:
        return problem
    fields = np.transpose(problem.diagonal_weiss()).reshape(-1, 2, orbital_count, 1)
    blocks = {name: fields[:, spin] * np.eye(orbital_count) for spin, name in enumerate("ab")}
    return ImpurityProblem(problem.beta, blocks, problem.interaction)


def load_or_compute(path, compute):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def solve_with_cthyb(problem, keywords, path):
    """Return a Solver after a hand-over to CTHYB, and CTHYB's seconds. `path` caches the run."""
    sizes = {block: len(flavours) for block, flavours in problem.flavours.items()}
    labels = [(block, index) for block, size in sizes.items() for index in range(size)]
    h_int = make_quartic_operator(problem.interaction, labels)
    solver = Solver(problem.beta, sizes, len(problem.iw), n_tau=max(4001, 7 * len(problem.iw)))
    gf.fill_both_signs(solver.G0_iw, problem.compute_g0())
    run_cthyb = method.run_cthyb

    def run_cached(*arguments):
        if not path.exists():
            start = time.process_time()
            outputs = run_cthyb(*arguments)
            with HDFArchive(str(path), "w") as archive:
                archive["seconds"] = time.process_time() - start
                archive["outputs"] = encode_value(outputs)
        return decode_value(HDFArchive(str(path), "r")["outputs"])

    with (
        patch.object(method, "run_cthyb", run_cached),
        warnings.catch_warnings(action="ignore", category=AccuracyWarning),
    ):
        solver.solve(h_int=h_int, **keywords, measure_pert_order=True, verbosity=0)
    return solver, HDFArchive(str(path), "r")["seconds"]


def score_run(orbital_count, index, make_problem, length, cache_directory):
    """Return the problem, the statistics, and the errors and estimates of one run."""
    stem = cache_directory / f"{orbital_count}_{index}"
    problem = load_or_compute(stem.with_suffix(".problem"), make_problem)
    keywords = {
        "n_cycles": STEP_COUNTS[orbital_count] // length,
        "length_cycle": length,
        "n_warmup_cycles": 50_000 // length,
        "random_seed": index,
    }
    solver, seconds = solve_with_cthyb(problem, keywords, stem.with_suffix(".h5"))
    statistics = noise.count_samples(keywords, 2 * orbital_count)
    g_tau = {block: g.data for block, g in solver.solution.measured.outputs["G_tau"]}
    scores = {
        "predicted": noise.predict_noise(problem, statistics),
        "measured": noise.measure_noise(problem, g_tau, statistics),
        "estimate": solver.error_estimate,
        "steps/s": (statistics.step_count + 50_000) / seconds,
    }
    if orbital_count > 3:
        return problem, statistics, scores | {"raw": scores["measured"]}
    exact = load_or_compute(
        stem.with_suffix(".exact"), lambda: ED(tolerance=REFERENCE_TOLERANCE)(problem)
    )
    scores["raw"] = compute_relative_error(gf.get_block_values(solver.G_iw_raw), exact.g_iw)
    scores["fitted G"] = compute_relative_error(solver.solution.g_iw, exact.g_iw)
    scores["fitted"] = compute_solution_error(solver.solution, exact)
    return problem, statistics, scores


def print_ratios(runs, numerator, denominator):
    ratios = [scores[numerator] / scores[denominator] for *_, scores in runs]
    low, median, high = np.percentile(ratios, [10, 50, 90])
    print(f"  {numerator} / {denominator}: median {median:.2f}, 80 % in {low:.2f} to {high:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orbitals", type=int, nargs="+", default=list(STEP_COUNTS))
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "cthyb_noise")
    arguments = parser.parse_args()
    arguments.cache.mkdir(exist_ok=True)
    for orbital_count in arguments.orbitals:
        runs = [
            score_run(orbital_count, index, *case, arguments.cache)
            for index, case in enumerate(list_problem_makers(orbital_count))
        ]
        speed = np.median([scores["steps/s"] for *_, scores in runs])
        print(f"{orbital_count} orbitals, {len(runs)} runs, {speed:.2g} steps a second")
        print_ratios(runs, "predicted", "raw")
        if orbital_count <= 3:
            print_ratios(runs, "measured", "raw")
            print_ratios(runs, "raw", "fitted G")
            print_ratios(runs, "estimate", "fitted")
            covered = sum(scores["fitted"] <= scores["estimate"] for *_, scores in runs)
            print(f"  the estimate covers {covered} of the errors after post-processing")


if __name__ == "__main__":
    main()
