"""LatticeSolver for several bands: errors against independent references, and times.

Uncoupled bands at fixed mu are separate one-band problems, which give the reference. A Kanamori
model is checked by a plain iteration of this file: a fixed k mesh, and ED at a tighter tolerance.
With --wannier90, that file is solved as a t2g metal at beta = 40, U = 4, J = 0.65 and density 1.
"""

import argparse
import time
import warnings

import numpy as np
from triqs.operators import n
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

from triqs_mldmft import (
    ED,
    LatticeProblem,
    LatticeSolver,
    Learned,
    MultiBand,
    Square,
    read_wannier90,
    solve_dmft,
)
from triqs_mldmft.errors import AccuracyWarning
from triqs_mldmft.ml.sampling import draw_log_uniform
from triqs_mldmft.numerics.mixing import AndersonMixer
from triqs_mldmft.problem import DEFAULT_TOLERANCE, ImpurityProblem

STEPS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
FREQUENCY_COUNT = 200
REFERENCE_TOLERANCE = 2e-4


def make_kanamori(orbital_count, u, j):
    matrices = U_matrix_kanamori(orbital_count, u, j)
    return h_int_kanamori(["up", "down"], orbital_count, *matrices, j, off_diag=True)


def solve_and_print(beta, lattice, **keywords):
    blocks = [("up", lattice.orbital_count), ("down", lattice.orbital_count)]
    solver = LatticeSolver(beta, blocks, n_iw=FREQUENCY_COUNT)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        solver.solve(lattice=lattice, **keywords)
    print(
        f"{solver.phase}, Z {solver.Z.round(4)}, {time.process_time() - start:.1f} s, "
        f"estimate {solver.error_estimate:.1e}",
        end=" ",
    )
    return solver


def make_uncoupled_reference(solver, hoppings, levels, interactions):
    """Return a function from mu to the (n_iw, n) diagonal of G and the density."""

    def solve_bands(mu):
        results = [
            solve_dmft(
                LatticeProblem(Square(t), solver.beta, u, mu - level, n_iw=FREQUENCY_COUNT),
                ED(tolerance=REFERENCE_TOLERANCE, max_bath=7),
                surrogate=Learned(),
                tolerance=2e-5,
            )
            for t, level, u in zip(hoppings, levels, interactions, strict=True)
        ]
        return np.transpose([r.g_iw for r in results]), sum(r.density for r in results)

    return solve_bands


def make_kanamori_reference(solver, hoppings, levels):
    """Return a function like that of `make_uncoupled_reference`, started from the answer."""
    problem = solver.solution.problem
    iw = problem.iw[:, None]

    def compute_green(mu, sigma):
        zeta = iw + mu - levels - sigma
        return np.transpose([Square(t)(z) for t, z in zip(hoppings, zeta.T, strict=True)])

    def solve_bands(mu):
        sigma = solver.solution.sigma_iw["up"].diagonal(axis1=1, axis2=2)
        weiss = (iw - sigma - 1 / compute_green(mu, sigma)).ravel()
        mixer = AndersonMixer(np.repeat(np.abs(iw) ** -0.5, len(levels)))
        solution = None
        for _ in range(15):
            matrices = weiss.reshape(len(iw), -1, 1) * np.eye(len(levels))
            blocks = dict.fromkeys(problem.weiss_iw, matrices)
            impurity = ImpurityProblem(solver.beta, blocks, problem.interaction)
            solution = ED(tolerance=REFERENCE_TOLERANCE)(impurity, solution)
            sigma = solution.sigma_iw["up"].diagonal(axis1=1, axis2=2)
            image = (iw - sigma - 1 / compute_green(mu, sigma)).ravel()
            if np.abs(image - weiss).max() < 2e-5:
                break
            weiss = mixer.compute_next_iterate(weiss, image, 0.3 * np.abs(image.imag))
        return compute_green(mu, sigma), 2 * solution.occupations["up"].trace().real

    return solve_bands


def run_case(seed, index):
    """Print one case, and return its error and estimate."""
    rng = np.random.default_rng([seed, index])
    is_kanamori = index % 2
    size = 3 if index % 4 == 0 else 2
    beta = draw_log_uniform(rng, 5, 40)
    hoppings = rng.uniform(0.15, 0.3, size)
    levels = rng.uniform(-0.2, 0.2, size)
    interactions = rng.uniform(0.5, 4.5, size)
    density = rng.uniform(0.2, 2 * size - 0.2)
    if rng.random() < 0.3:
        density = float(np.clip(round(density), 1, 2 * size - 1))
    if is_kanamori:
        interactions = interactions[:1]
        h_int = make_kanamori(size, interactions[0], interactions[0] * rng.uniform(0, 0.25))
    else:
        h_int = sum(u * n("up", a) * n("down", a) for a, u in enumerate(interactions))
    print(f"{index:2} beta {beta:4.1f} U {interactions.round(1)} density {density:.2f}:", end=" ")
    lattice = MultiBand(STEPS, [np.diag(levels), *[-np.diag(hoppings)] * 4])
    solver = solve_and_print(beta, lattice, h_int=h_int, density=density)

    if is_kanamori:
        solve_bands = make_kanamori_reference(solver, hoppings, levels)
    else:
        solve_bands = make_uncoupled_reference(solver, hoppings, levels, interactions)
    exact, exact_density = solve_bands(solver.mu)
    if solver.phase == "metal" or density % 1:  # in a gap, the solver's mu is a convention
        shifted, shifted_density = solve_bands(solver.mu + 0.005)
        exact += (shifted - exact) * (density - exact_density) / (shifted_density - exact_density)
    green = solver.solution.g_iw["up"].diagonal(axis1=1, axis2=2)
    error = np.abs(green - exact).max() / np.abs(exact).max()
    print(f"error {error:.1e}", flush=True)
    return error, solver.error_estimate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--indices", type=int, nargs="+", help="run only these cases")
    parser.add_argument("--wannier90", help="a seedname_hr.dat with three orbitals")
    arguments = parser.parse_args()
    if arguments.wannier90:
        lattice = read_wannier90(arguments.wannier90)
        solver = solve_and_print(40, lattice, h_int=make_kanamori(3, 4, 0.65), density=1)
        print(f"mu {solver.mu:.4f}")
        return
    indices = arguments.indices or range(arguments.count)
    errors, estimates = np.transpose([run_case(arguments.seed, index) for index in indices])
    accepted = errors[estimates <= DEFAULT_TOLERANCE]
    print(
        f"{len(accepted)} of {len(errors)} accepted, with errors up to {accepted.max():.1e}. The "
        f"estimate covers {np.sum(errors <= estimates)} errors."
    )
    raise SystemExit(int(accepted.max() > 1.5 * DEFAULT_TOLERANCE))


if __name__ == "__main__":
    main()
