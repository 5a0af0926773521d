"""Z and the scattering rate -Im Sigma(0): of NRG metals, and of `LatticeSolver` as T falls."""

import numpy as np

from solver_cases import SPINS, make_hubbard_interaction
from spectral_cases import extrapolate_scattering_rate, load_nrg_cases
from triqs_mldmft import Bethe, Continuation, LatticeSolver
from triqs_mldmft.continuation.estimate import compute_band
from triqs_mldmft.continuation.training.scoring import NOISE_LEVELS, POINTS


def print_nrg_errors(cases):
    metals = [case for case in cases if case.z > 0.05]
    print("NRG metals: median (worst) relative error of Z, and factor of the scattering rate")
    for level in NOISE_LEVELS:
        rows = []
        for case, seed in ((case, seed) for case in metals for seed in range(3)):
            values, error = case.measure_sigma(level, seed)
            result = Continuation().run((case.w_n, values), error, case.moments)
            ratio = result.scattering_rate.item() / case.scattering_rate
            rows.append([abs(result.Z.item() / case.z - 1), max(ratio, 1 / ratio)])
        median = np.median(rows, axis=0)
        worst = np.max(rows, axis=0)
        print(f"{level:.0e} {median[0]:.1%} ({worst[0]:.1%}) {median[1]:.2f} ({worst[1]:.2f})")


def print_solver_errors(cases):
    print("LatticeSolver at the parameters of NRG: error of A, coverage")
    for case in cases:
        solver = LatticeSolver(case.beta, SPINS)
        solver.solve(h_int=make_hubbard_interaction(case.u), lattice=Bethe(), mu=case.mu)
        result = Continuation().run(solver)
        error = case.compute_error(result.sigma(POINTS)["up"])
        print(f"{case.name:16} {error:.3f} {case.compute_coverage(result):.0%}")


def print_fermi_liquid(u, density):
    print(f"U = {u}, density {density}: -Im Sigma(0) / T^2, its band, and a polynomial's value")
    for beta in 70, 100, 200, 400:
        solver = LatticeSolver(beta, SPINS)
        solver.solve(h_int=make_hubbard_interaction(u), lattice=Bethe(), density=density)
        (estimate,) = Continuation().run(solver).estimates["up"]
        rates = -estimate.evaluate(0.0, None).imag.ravel() * beta**2
        lower, upper = compute_band(rates)
        expected = extrapolate_scattering_rate(estimate.values) * beta**2
        print(f"beta {beta:3}: {rates[0]:.0f} ({max(lower, 0):.0f} to {upper:.0f}), {expected:.0f}")


if __name__ == "__main__":
    print_nrg_errors(load_nrg_cases())
    print_solver_errors(load_nrg_cases())
    print_fermi_liquid(4.0, 0.8)
    print_fermi_liquid(2.0, 1.0)
