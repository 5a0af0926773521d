"""The U-T phase diagram of the half-filled Bethe lattice, with the learned solver."""

import argparse
import time
from pathlib import Path

import numpy as np

from triqs_mldmft import Bethe, LatticeProblem, Learned, plot, solve_dmft

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(), help="a directory")
parser.add_argument("--quick", action="store_true", help="three temperatures only")
arguments = parser.parse_args()
start_time = time.perf_counter()


def solve_half_filled(u, temperature, start):
    problem = LatticeProblem(Bethe(), 1 / temperature, u, mu=u / 2, n_iw=300)
    return solve_dmft(problem, Learned(), start=start, tolerance=1e-3)


def find_boundary(temperature, start):
    """Return the largest U at which a loop from `start` converges to the metal."""
    low = 1.8
    high = 2.8
    while high - low > 0.002:
        middle = (low + high) / 2
        if solve_half_filled(middle, temperature, start).phase == "metal":
            low = middle
        else:
            high = middle
    return (low + high) / 2


boundary_temperatures = np.linspace(0.008, 0.028, 3 if arguments.quick else 11)
u_c1 = [find_boundary(temperature, "insulator") for temperature in boundary_temperatures]
u_c2 = [find_boundary(temperature, "metal") for temperature in boundary_temperatures]
print(
    "   T/D   Uc1/D  Uc2/D",
    *map("{:6.3f} {:7.3f} {:6.3f}".format, boundary_temperatures, u_c1, u_c2),
    sep="\n",
)

u = np.linspace(1.8, 2.9, 3 if arguments.quick else 34)
temperatures = np.linspace(0.008, 0.06, 3 if arguments.quick else 18)
weight = [
    [-solve_half_filled(x, temperature, "metal").g_iw[0].imag / np.pi for x in u]
    for temperature in temperatures
]
ax = plot.phase_diagram(boundary_temperatures, u_c1, u_c2)
shading = ax.contourf(u, temperatures, weight, 20, cmap="Blues", vmax=1, zorder=0)
ax.figure.colorbar(shading, label=r"$-$Im $G(i\pi T)\, D / \pi$")
ax.text(1.9, 0.014, "metal")
ax.text(2.6, 0.025, "insulator")
ax.figure.savefig(arguments.output / "phase_diagram.png", dpi=130)
print(f"{time.perf_counter() - start_time:.0f} s")
