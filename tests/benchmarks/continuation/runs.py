"""Seeded CTHYB runs of one to three orbitals, stored for cthyb.py.

Each problem is a metal with a Kanamori interaction, in the bath of a Bethe lattice (D = 1) with
a model self-energy. The runs take about ten core-minutes, and the command resumes.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from h5 import HDFArchive
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

from triqs_mldmft import Bethe
from triqs_mldmft.util.storage import write_atomically

#: The number of orbitals in each run.
ORBITAL_COUNTS = [1] * 18 + [2] * 8 + [3] * 6
_CYCLE_COUNTS = {1: 60_000, 2: 40_000, 3: 30_000}
_MAX_BETA = {1: 60, 2: 40, 3: 30}


@dataclass(frozen=True)
class Problem:
    index: int
    beta: float
    u: float
    hund_coupling: float
    mu: float
    band_shift: float
    crystal_field: np.ndarray

    @property
    def gf_struct(self):
        orbitals = range(len(self.crystal_field))
        return [(f"{spin}_{orbital}", 1) for spin in ("up", "down") for orbital in orbitals]

    @property
    def h_int(self):
        orbital_count = len(self.crystal_field)
        parallel, antiparallel = U_matrix_kanamori(orbital_count, self.u, self.hund_coupling)
        return h_int_kanamori(
            ["up", "down"],
            orbital_count,
            parallel,
            antiparallel,
            self.hund_coupling,
            off_diag=False,
        )

    def make_solver(self, solver_class, **options):
        solver = solver_class(beta=self.beta, gf_struct=self.gf_struct, **options)
        iw = np.array([complex(point) for point in solver.G0_iw.mesh])
        sigma = 0.25 * self.u**2 * iw / (iw**2 - 1)
        for block, g0 in solver.G0_iw:
            level = self.crystal_field[int(block[-1])]
            delta = Bethe()(iw + self.band_shift - level - sigma) / 4
            g0.data[:, 0, 0] = 1 / (iw + self.mu - level - delta)
        return solver


def make_problem(index):
    rng = np.random.default_rng([14, index])
    orbital_count = ORBITAL_COUNTS[index]
    beta = round(rng.uniform(15, _MAX_BETA[orbital_count]))
    u = rng.uniform(1, 2.2)
    hund_coupling = u * rng.uniform(0.1, 0.2) * (orbital_count > 1)
    filling = rng.uniform(0.3, 0.5) if index % 3 else 0.5
    if orbital_count > 1:
        filling = rng.uniform(0.17, 0.35)
    elif filling < 0.45:
        u *= 1.5
    repulsion = u + (orbital_count - 1) * (2 * u - 5 * hund_coupling)
    band_shift = 1.6 * (filling - 0.5)
    crystal_field = rng.normal(0, 0.08, orbital_count) * (orbital_count > 1 and index % 2)
    mu = repulsion * filling * (0.5 + filling) + band_shift
    return Problem(index, float(beta), u, hund_coupling, mu, band_shift, crystal_field)


def run_cthyb(index, data_directory):
    """Return the path of the run's archive, with the entries "S" and "members"."""
    from triqs_cthyb import Solver

    path = Path(data_directory) / f"run-{index}.h5"
    if not path.exists():
        problem = make_problem(index)
        solver = problem.make_solver(Solver, n_l=36)
        has_moments = index % 4 < 2
        solver.solve(
            h_int=problem.h_int,
            n_cycles=_CYCLE_COUNTS[ORBITAL_COUNTS[index]],
            length_cycle=100,
            n_warmup_cycles=500,
            measure_G_l=True,
            measure_density_matrix=has_moments,
            use_norm_as_weight=has_moments,
            random_seed=1000 + index,
            verbosity=0,
        )
        with write_atomically(path) as temporary, HDFArchive(str(temporary), "w") as archive:
            archive["S"] = solver  # CTHYB stores no post-processed member with it
            members = {
                name: getattr(solver, name) for name in ("Sigma_iw", "G_iw", "Sigma_moments")
            }
            archive["members"] = {name: g for name, g in members.items() if g is not None}
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    data_directory = parser.parse_args().data_directory
    data_directory.mkdir(parents=True, exist_ok=True)
    for index in range(len(ORBITAL_COUNTS)):
        print(run_cthyb(index, data_directory), flush=True)
