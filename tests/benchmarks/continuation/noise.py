"""NRG self-energies with each kind of noise that QMC codes make, continued from Sigma alone."""

import warnings

import numpy as np

from spectral_cases import NOISE_KINDS, load_nrg_cases
from triqs_mldmft import Continuation
from triqs_mldmft.continuation.training.scoring import POINTS

LEVELS = (1e-2, 1e-3, 1e-4)


def score_case(case, add_noise, level):
    """Return the error of A(w), the coverage, and the relative errors of the weight and of Z."""
    result = Continuation().run((case.w_n, add_noise(case, level, np.random.default_rng(0))))
    z_error = abs(result.Z.item() / case.z - 1) if case.z > 0.05 else np.nan
    weight_error = abs(result.sum_rule.item() / case.weight - 1)
    return (
        case.compute_error(result.sigma(POINTS)),
        case.compute_coverage(result),
        weight_error,
        z_error,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = load_nrg_cases()
    print("Median error of A, mean coverage, and worst errors of the weight and of Z")
    for name, add_noise in NOISE_KINDS.items():
        for level in LEVELS:
            errors, coverage, *worst = np.transpose(
                [score_case(c, add_noise, level) for c in cases]
            )
            cells = (f"{value:6.1%}" for value in (coverage.mean(), *np.nanmax(worst, axis=1)))
            print(f"{name:14} {level:.0e} {np.median(errors):.3f}", *cells, flush=True)
