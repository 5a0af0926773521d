"""One diagonalisation: error, time and size by precision; and matrix fits beside adapol.

adapol is compared only if it is installed.
"""

import sys
import time
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import models
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from common import measure_seconds
from multiorbital_problems import draw_problem

from triqs_mldmft import fit_bath
from triqs_mldmft.convert import gf
from triqs_mldmft.impurity.ed import size
from triqs_mldmft.impurity.ed.decomposition import decompose_problem
from triqs_mldmft.impurity.ed.diagonalisation import (
    combine_solutions,
    diagonalise_models,
    estimate_noise,
)
from triqs_mldmft.impurity.ed.discretisation import Discretisation
from triqs_mldmft.impurity.ed.error_norm import ErrorNorm

LEVELS = (3, 2, 1)


def scan_precision(seed):
    problem, description = draw_problem(seed, 3)
    discretisation = Discretisation(decompose_problem(problem, 1e-6), {}, 1e-6)
    exact = diagonalise_models(discretisation, [LEVELS], [0], 1e-9)[0]
    norm = ErrorNorm(discretisation, exact)
    print(description)
    for precision in 1e-5, 1e-6, 1e-7:
        tracemalloc.start()
        start = time.perf_counter()
        values = diagonalise_models(discretisation, [LEVELS], [0], precision)[0]
        seconds = time.perf_counter() - start
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        error = norm.measure_change(combine_solutions([(1, values), (-1, exact)])).max()
        model = discretisation.make_model(LEVELS)
        predicted = size.estimate_element_count(model, problem.beta, precision)
        print(
            f"  precision {precision:.0e}: error {error:.1e}, bound "
            f"{estimate_noise(values, precision):.1e}; {values.element_count:.1e} elements "
            f"({predicted:.0e} predicted), {seconds:.2f} s, {peak_bytes / 1e6:.0f} MB"
        )


def compare_matrix_fits():
    problem = models.make_matrix_bath_problem()
    values = problem.weiss_iw["up"] - [[-1.6, 0.15], [0.15, -1.4]]
    mesh = gf.make_matsubara_mesh(problem.beta, len(values))
    delta = gf.triqs.Gf(mesh=mesh, data=gf.extend_to_negative_frequencies(values))
    for site_count in 4, 6, 8:
        seconds = measure_seconds(lambda count=site_count: fit_bath(delta, count, power=0), 3)
        residual = fit_bath(delta, site_count, power=0).residual ** 0.5
        print(f"fit_bath, {site_count} sites: r.m.s. error {residual:.1e} in {seconds:.3f} s")
    if find_spec("adapol"):
        from adapol import approx_freq_aaa

        iw = np.concatenate([problem.iw[::-1].conj(), problem.iw])
        for pole_count in 2, 4, 6:
            start = time.perf_counter()
            energies, residues, _ = approx_freq_aaa(delta.data, iw, max_n_poles=pole_count)
            seconds = time.perf_counter() - start
            fitted = np.tensordot(1 / (iw[:, None] - energies), residues, 1)
            residual = np.mean((np.abs(fitted - delta.data) ** 2).sum(axis=(1, 2))) ** 0.5
            site_count = np.linalg.matrix_rank(residues, 1e-8).sum()
            print(f"adapol, {site_count} sites: r.m.s. error {residual:.1e} in {seconds:.3f} s")


if __name__ == "__main__":
    compare_matrix_fits()
    for problem_seed in range(int(sys.argv[1]) if sys.argv[1:] else 4):
        scan_precision(problem_seed)
