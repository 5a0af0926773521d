"""Families of self-energies that training left out: the error of A(w), and the band's coverage.

The coverage is the mean fraction of the true A(w) that lies inside the 90 % band.
"""

import argparse
import warnings

import numpy as np

from spectral_cases import FAMILIES, draw_cases, load_nrg_cases
from triqs_mldmft import Continuation
from triqs_mldmft.continuation.estimate import compute_band
from triqs_mldmft.continuation.training.scoring import POINTS

LEVELS = (1e-3, 1e-4, 1e-5, 0)


def score_sigma(case, level):
    """Continue Sigma alone, with neither error bars nor moments."""
    sigma = case.measure_sigma(level)[0] if level else case.sigma_iw
    result = Continuation().run((case.w_n, sigma))
    return case.compute_error(result.sigma(POINTS)), case.compute_coverage(result)


def score_green(case, level):
    result = Continuation().run((case.w_n, case.measure_green(level)), kind="green")
    values = result.estimates[""][0].evaluate(POINTS, None)
    coverage = case.compute_band_fraction(*compute_band(-values.imag / np.pi))
    return case.compute_green_error(values[0]), coverage


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=4, help="cases in each family")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    families = {name: draw_cases(name, arguments.count, arguments.seed) for name in FAMILIES}
    for title, score in ("Sigma", score_sigma), ("G", score_green):
        print(f"{title}: median error and coverage at noise {LEVELS}; coverage with any noise")
        for name, cases in ({"NRG": load_nrg_cases()} | families).items():
            scores = np.array([[score(case, level) for case in cases] for level in LEVELS])
            cells = (f"{np.median(row[:, 0]):7.3f} {row[:, 1].mean():4.0%}" for row in scores)
            print(f"{name:14}", *cells, f"{scores[:-1, :, 1].mean():7.0%}", flush=True)
