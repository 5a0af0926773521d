"""The estimated sensitivity of a doped Mott metal to its density, against finite differences."""

from itertools import product

import numpy as np

from triqs_mldmft import Bethe, LatticeProblem, Learned, solve_dmft
from triqs_mldmft.dmft.sensitivity import compute_sensitivity

if __name__ == "__main__":
    ratios = []
    for beta, u, doping in product(
        (5, 20, 50, 100), (1.5, 2.2, 2.6, 4), (0.003, 0.012, 0.04, 0.15)
    ):
        problem = LatticeProblem(Bethe(), beta, u, density=1 - doping)
        result = solve_dmft(problem, Learned(), tolerance=1e-5)
        if result.phase == "insulator":  # the loop measures dn / d mu there
            continue
        problem = LatticeProblem(Bethe(), beta, u, density=1 - 1.1 * doping)
        neighbour = solve_dmft(problem, Learned(), start=result, tolerance=1e-5)
        measured = neighbour.distance(result) / abs(neighbour.density - result.density)
        estimated = compute_sensitivity(result).to_density
        ratios.append(measured / estimated)
        print(f"beta {beta}, U {u}, doping {doping}: {measured:.1f}, estimated {estimated:.1f}")
    print(f"Measured over estimated: median {np.median(ratios):.2f}, largest {max(ratios):.2f}")
