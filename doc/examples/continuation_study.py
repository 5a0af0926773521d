"""The study of "Analytic continuation of the self-energy via Machine Learning techniques".

The square lattice with t = 1 at T = 0.05 and mu = U/2. Our solver converges each loop, CTHYB solves
the converged impurity problem, and its noisy self-energy is continued.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from triqs.operators import n

from triqs_mldmft import Continuation, LatticeSolver, Solver, Square, plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(), help="the output directory")
parser.add_argument(
    "--quick", action="store_true", help="few short runs, and the pretrained network only"
)
arguments = parser.parse_args()

BETA = 20.0
STRUCTURE = [("up", 1), ("down", 1)]
MESH = (-16, 16, 1601)
CYCLES = 1000 if arguments.quick else 60_000
U_VALUES = {0: [4], 1: [8]} if arguments.quick else {0: [2, 4, 6, 8, 9, 10, 12], 1: [8, 10, 12, 14]}
#: The points (t', U) at which the two methods are compared.
COMPARED_POINTS = [] if arguments.quick else [(0, 8), (1, 10)]
PATH = [(r"$\Gamma$", (0, 0)), ("X", (np.pi, 0)), ("M", (np.pi, np.pi)), (r"$\Gamma$", (0, 0))]


def solve_lattice(lattice, u, phase="metal"):
    solver = LatticeSolver(BETA, STRUCTURE, tolerance=5e-3)
    solver.solve(h_int=u * n("up", 0) * n("down", 0), lattice=lattice, mu=u / 2, phase=phase)
    return solver


def measure_self_energy(lattice, u):
    """Return the lattice's solver, CTHYB's Sigma averaged over the spins, and its G(iw0)."""
    loop = solve_lattice(lattice, u)
    qmc = Solver(BETA, STRUCTURE, method="cthyb")
    qmc.G0_iw << loop.G0_iw
    qmc.solve(
        h_int=u * n("up", 0) * n("down", 0),
        n_cycles=CYCLES,
        length_cycle=100,
        n_warmup_cycles=1000,
        verbosity=0,
    )
    green = (qmc.G_iw["up"] + qmc.G_iw["down"]) / 2
    sigma = qmc.Sigma_iw["up"].copy()
    sigma.data[:] = 1 / qmc.G0_iw["up"].data - 1 / green.data
    return loop, sigma, green(0).item()


figure = Figure((14, 10), layout="constrained")
axes = figure.subplots(3, 4)
print("t'/t   U  phase      density  method             Z      eta   G(iw0): QMC, continued")
for t_prime, values in U_VALUES.items():
    lattice = Square(1.0, t_prime)
    rows = []
    for index, u in enumerate(values):
        loop, sigma, green = measure_self_energy(lattice, u)
        for method in ["pretrained", "self_consistent"][: 1 + ((t_prime, u) in COMPARED_POINTS)]:
            result = Continuation(method).run(sigma, mesh=MESH, lattice=lattice, mu=u / 2, U=u)
            z = 1j * np.pi / BETA
            continued = lattice(z + u / 2 - result.sigma([z]).item()).item()
            numbers = f"{result.Z.item():.3f} {result.eta().item():8.1e}"
            numbers += f"   {green:.4f}, {continued:.4f}"
            print(
                f"{t_prime:3} {u:4}  {loop.phase:10} {loop.density:7.3f}  {method:16} {numbers}",
                flush=True,
            )
            if (t_prime, u) in COMPARED_POINTS:
                plot.spectral_function(
                    result.spectral_function(), axes[1, 2 + t_prime], label=method
                )
                axes[1, 2 + t_prime].set(
                    title=f"t' = {t_prime}, U = {u}: both methods", ylim=(0, 0.35)
                )
            if method == "pretrained":
                rows.append((result.Z.item(), result.eta().item(), green, continued))
                if t_prime:
                    plot.momentum_resolved(result, PATH, axes[2, index], broadening=0.1).set_title(
                        f"t' = 1, U = {u}"
                    )
                if t_prime or u in (4, 8, 12):
                    plot.spectral_function(
                        result.spectral_function(), axes[1, t_prime], label=f"U = {u}"
                    )
    z, eta, qmc, continued = np.transpose(rows)
    axes[1, t_prime].set_title(f"t' = {t_prime}")
    if t_prime:
        for ax, part, name in (axes[0, 2], np.real, "Re"), (axes[0, 3], np.imag, "Im"):
            ax.plot(values, part(qmc), "o", fillstyle="none", label="QMC")
            ax.plot(values, part(continued), "x-", label="continued")
            ax.set(xlabel="U", ylabel=name + r" $G(i\omega_0)$", title="t' = 1")
            ax.legend(frameon=False)
    else:
        for ax, y, name in (axes[0, 0], z, "Z"), (axes[0, 1], eta, r"$\eta$"):
            ax.plot(values, y.real, "o-")
            ax.set(xlabel="U", ylabel=name, title="t' = 0", ylim=(0, None))
figure.savefig(arguments.output / "continuation_study.png", dpi=80)

for t_prime, start in [] if arguments.quick else [(0, "insulator"), (0, "metal"), (1, "metal")]:
    low = 8.0
    high = 16.0
    while high - low > 0.07:
        middle = (low + high) / 2
        if solve_lattice(Square(1.0, t_prime), middle, start).phase == "metal":
            low = middle
        else:
            high = middle
    print(f"t' = {t_prime}: from the {start}, the phase changes at U = {(low + high) / 2:.1f}")
