"""The median error of A(w) beside those of ana_cont and MiniPole, on the same noisy data.

MiniPole is run with three tolerances, and the best result for each case counts.
"""

import argparse
import warnings
from functools import partial
from time import process_time

import numpy as np
import peers

from spectral_cases import FAMILIES, MatrixCase, draw_cases, draw_complex_noise, load_nrg_cases
from triqs_mldmft import Continuation
from triqs_mldmft.continuation.training.scoring import POINTS, STEPS
from triqs_mldmft.numerics.matsubara import compute_frequencies

#: In units of the noise.
POLE_TOLERANCES = (4, 8, 16)


def continue_green(w_n, green, level):
    return Continuation().run((w_n, green), level, kind="green").green


def continue_sigma(w_n, sigma, error, moments):
    return Continuation().run((w_n, sigma), error, moments).sigma


def make_green_methods(w_n, green, level):
    used = slice(np.searchsorted(w_n, 60))
    error = np.full(green[used].shape, level)
    return [
        [partial(continue_green, w_n, green, level)],
        [partial(peers.continue_green_with_maxent, w_n[used], green[used], error)],
        [partial(peers.continue_green_with_poles, w_n, green, k * level) for k in POLE_TOLERANCES],
    ]


def make_sigma_methods(w_n, sigma, error, moments, level):
    poles = partial(peers.continue_sigma_with_poles, w_n, sigma, moments[0])
    return [
        [partial(continue_sigma, w_n, sigma, error, moments)],
        [partial(peers.continue_sigma_with_maxent, w_n, sigma, error, moments[0])],
        [partial(poles, factor * level) for factor in POLE_TOLERANCES],
    ]


def compute_distance(exact, found):
    return np.abs((found.ravel() - exact).imag) @ STEPS / np.pi


def generate_tasks(row, level, count):
    """Yield the methods for each case of a table row, and the function that scores an answer."""
    nrg = load_nrg_cases()
    if row == "Sigma, NRG":
        for case in nrg:
            sigma, error = (array[:, None, None] for array in case.measure_sigma(level))
            yield (
                make_sigma_methods(case.w_n, sigma, error, case.moments, level),
                case.compute_error,
            )
    elif row in ("G, NRG", "G, model families"):
        models = [draw_cases(family, 1, seed=1)[0] for family in FAMILIES]
        for case in nrg if row == "G, NRG" else models:
            green = case.measure_green(level)[:, None, None]
            yield make_green_methods(case.w_n, green, level), case.compute_green_error
    elif row == "G, three poles":
        for index in range(count):
            rng = np.random.default_rng([2, index])
            energies = rng.uniform(-2, 2, 3)
            weights = rng.dirichlet(np.full(3, 3.0))
            w_n = compute_frequencies(40, 400)
            green = (1 / (1j * w_n[:, None] - energies)) @ weights
            green += level * draw_complex_noise(rng, len(w_n))
            exact = (1 / (POINTS[:, None] - energies)) @ weights
            yield (
                make_green_methods(w_n, green[:, None, None], level),
                partial(compute_distance, exact),
            )
    else:
        for index in range(count):
            rng = np.random.default_rng([1, index])
            case = MatrixCase.draw(rng, nrg, 2 + (index % 3 == 2), is_complex=index % 2)
            green, sigma, error = case.measure(level, rng)
            if row == "matrix G":
                yield make_green_methods(case.w_n, green, level), case.compute_green_error
            else:
                yield (
                    make_sigma_methods(case.w_n, sigma, error, case.moments, level),
                    case.compute_error,
                )


def score_method(variants, compute_error):
    """Return the least error of the `variants` of a method, and the mean time of one."""
    errors = []
    seconds = 0
    for variant in variants:
        start = process_time()
        try:
            function = variant()
            seconds += process_time() - start
            errors.append(compute_error(function(POINTS)))
        except (ValueError, RuntimeError, IndexError, AssertionError) as error:
            print(f"  failed: {error!r:.70}")
    return np.nanmin([*errors, np.inf]), seconds / len(variants)


if __name__ == "__main__":
    all_rows = [
        "Sigma, NRG",
        "G, NRG",
        "G, model families",
        "G, three poles",
        "matrix Sigma",
        "matrix G",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=all_rows)
    parser.add_argument("--count", type=int, default=4, help="cases of poles and of matrices")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Median error (CPU seconds): ours, ana_cont, MiniPole; and how often MiniPole wins")
    for row in arguments.rows:
        for level in 1e-3, 1e-4:
            tasks = generate_tasks(row, level, arguments.count)
            scores = np.array(
                [[score_method(m, score) for m in methods] for methods, score in tasks]
            )
            cells = (f"{error:.3f} ({seconds:.2f})" for error, seconds in np.median(scores, axis=0))
            wins = np.count_nonzero(scores[:, 2, 0] < scores[:, 0, 0])
            print(f"{row:18} {level:.0e}", *cells, f"{wins} of {len(scores)}", flush=True)
