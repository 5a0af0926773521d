"""The seeded problems behind the shipped lattice model, with D = 1 and a mean energy of zero."""

import numpy as np

from ..errors import import_required
from ..lattice.sampling import PREDICTOR_LATTICES
from ..lattice_problem import LatticeProblem

#: The region of each problem, in a cycle.
_REGIONS = ("domain",) * 5 + ("correlated metal",) * 2 + ("gap",) * 2 + ("transition",) * 2


def make_training_problems(count: int, seed: int = 0) -> list[LatticeProblem]:
    """Return `count` problems a little beyond the stated domain, denser at the Mott transition."""
    rng = np.random.default_rng(seed)
    points = import_required("scipy.stats.qmc", "Sampling").Halton(3, seed=seed).random(count)
    problems = []
    for index, (u_fraction, filling_fraction, beta_fraction) in enumerate(points):
        lattice = PREDICTOR_LATTICES.draw_lattice(rng)
        region = _REGIONS[index % len(_REGIONS)]
        beta = 9 * 12**beta_fraction
        offset = 2 * filling_fraction - 1
        if region == "domain":
            u = 0.03 + 5.2 * u_fraction
            problem = LatticeProblem(lattice, beta, u, density=1 + 0.43 * offset)
        elif region == "correlated metal":
            u = 1.3 + 3.9 * u_fraction**1.5
            problem = LatticeProblem(lattice, beta, u, density=1 + 0.12 * offset)
        elif region == "gap":  # and slightly beyond its edges
            u = 2 + 3.2 * u_fraction
            problem = LatticeProblem(lattice, beta, u, mu=u / 2 + offset * (u / 2 - 0.8))
        else:
            u = 1.7 + 1.3 * u_fraction
            beta = 15 * 7.2**beta_fraction
            problem = LatticeProblem(lattice, beta, u, mu=u / 2 + offset * (u / 2 - 0.7))
        problems.append(problem)
    return problems
