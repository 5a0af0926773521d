"""NRG self-energies with white noise on G: the L1 error of A(w), the band's coverage, the time."""

import argparse
import timeit
from functools import partial
from time import perf_counter, process_time

import numpy as np

from spectral_cases import NRG_DIRECTORY, MatrixCase, load_nrg_cases, make_gf
from triqs_mldmft import Bethe, Continuation
from triqs_mldmft.continuation import pretrained
from triqs_mldmft.continuation.noise import estimate_noise
from triqs_mldmft.continuation.observation import Moments, make_observation
from triqs_mldmft.continuation.training.scoring import NOISE_LEVELS, POINTS

SEED_COUNT = 3


def continue_without_fit(case, values, error):
    cleaned = estimate_noise(case.beta, values, error)
    observation = make_observation(case.beta, cleaned, Moments(*case.moments))
    network = pretrained.load_network(None)
    return pretrained.propose_spectra(observation, network, np.random.default_rng(0)).estimate


def print_errors(cases):
    print("Median error: with errors and moments, Sigma alone, without the final fit; coverage")
    for level in NOISE_LEVELS:
        rows = []
        for case in cases:
            for seed in range(SEED_COUNT):
                values, error = case.measure_sigma(level, seed)
                result = Continuation().run((case.w_n, values), error, case.moments)
                alone = Continuation().run((case.w_n, values))
                answers = result.sigma, alone.sigma, continue_without_fit(case, values, error)
                errors = [case.compute_error(answer(POINTS)) for answer in answers]
                rows.append([*errors, case.compute_coverage(result)])
        medians = (f"{median:.4f}" for median in np.median(rows, axis=0)[:3])
        print(f"{level:.0e}", *medians, f"{np.mean(rows, axis=0)[3]:.0%}", flush=True)


def continue_to_mesh(*arguments, kind="self_energy"):
    result = Continuation().run(*arguments, kind=kind)
    return result.G_w if kind == "green" else result.Sigma_w


def print_times(cases):
    """Time warm calls, with the function on its default mesh."""
    calls = {}
    for level in 1e-3, 1e-5:
        for case in cases:
            sigma, error = case.measure_sigma(level)
            green = case.measure_green(level)
            for name, call in {
                "Sigma, errors and moments": partial(
                    continue_to_mesh, (case.w_n, sigma), error, case.moments
                ),
                "Sigma alone": partial(continue_to_mesh, (case.w_n, sigma)),
                "G": partial(continue_to_mesh, (case.w_n, green), kind="green"),
            }.items():
                calls.setdefault(name, []).append(call)
        for is_complex in False, True:
            rng = np.random.default_rng(0)
            case = MatrixCase.draw(rng, cases, 3, is_complex)
            green, sigma, _ = case.measure(level, rng)
            calls.setdefault("3 x 3 Sigma alone", []).append(
                partial(continue_to_mesh, (case.w_n, sigma))
            )
            calls.setdefault("3 x 3 G", []).append(
                partial(continue_to_mesh, (case.w_n, green), kind="green")
            )
    for name, group in calls.items():
        times = [min(timeit.repeat(call, timer=process_time, number=1, repeat=2)) for call in group]
        print(f"{name:26} median {np.median(times):.3f} s, worst {max(times):.3f} s")


def print_self_consistent(cases):
    for case in cases:
        if case.name.startswith("nrg"):
            values, error = case.measure_sigma(1e-3)
            sigma = make_gf(values, case.beta)
            start = perf_counter()
            method = Continuation("self_consistent")
            result = method.run(sigma, error, lattice=Bethe(), mu=case.mu, U=case.u)
            seconds = perf_counter() - start
            print(
                f"{case.name:18} {case.compute_error(result.sigma(POINTS)):.3f} "
                f"in {seconds:.0f} s; Pade {case.compute_pade_error(sigma):.3f}"
            )


if __name__ == "__main__":
    parts = {"errors": print_errors, "times": print_times, "self_consistent": print_self_consistent}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {list(parts)}")
    parser.add_argument("--cases", default=NRG_DIRECTORY, help="a directory like tests/data/nrg")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](load_nrg_cases(arguments.cases))
