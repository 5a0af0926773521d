"""Two CTHYB scripts with one import changed: the Mott transition with its spectrum, and SrVO3."""

import argparse
import time
from pathlib import Path

import numpy as np
from h5 import HDFArchive
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.optimize import brentq
from triqs.gf import SemiCircular, inverse, iOmega_n
from triqs.operators import n
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori

# In place of: from triqs_cthyb import Solver
from triqs_mldmft import Bethe, Continuation, Solver, TightBinding, plot

BETA = 30.0
HOPPING = 0.5
COMPARED_U = 2.0
GF_STRUCT = [("up", 1), ("down", 1)]


def time_solve(S, **keywords):
    start = time.perf_counter()
    S.solve(length_cycle=50, verbosity=0, **keywords)
    return time.perf_counter() - start


def print_row(U, S, times):
    milliseconds = 1e3 * np.median(times)
    print(
        f"{U:4.1f}  {S.method_used:8} {S.error_estimate:14.1e} {len(times):11} {milliseconds:13.1f}"
    )


def converge_bethe_loop(S, U, n_cycles):
    """Iterate from the present G_iw, and return the seconds of each solve."""
    times = []
    change = np.inf
    while change > 1e-5 and len(times) < 200:
        previous = S.G_iw["up"].data.copy()
        for name, g0 in S.G0_iw:
            g0 << inverse(iOmega_n + U / 2 - HOPPING**2 * S.G_iw[name])
        times.append(time_solve(S, h_int=U * n("up", 0) * n("down", 0), n_cycles=n_cycles))
        change = np.abs(S.G_iw["up"].data - previous).max()
    return times


def get_imaginary_part(function, count):
    """Return the first `count` positive frequencies, and Im `function` there."""
    values = function["up"].data[:, 0, 0].imag
    return np.arange(1, 2 * count, 2) * np.pi / BETA, values[len(values) // 2 :][:count]


def scan_mott_transition(archive, axes, n_cycles):
    """Converge a loop for each U. Return the seconds that a solve takes at `COMPARED_U`."""
    S = Solver(beta=BETA, gf_struct=GF_STRUCT)
    S.G_iw << SemiCircular(2 * HOPPING)
    print("   U  method   error estimate  iterations  ms per solve")
    seconds = {}
    for U in 1.0, 1.5, 2.0, 2.2, 2.6, 3.0, 3.5:
        times = converge_bethe_loop(S, U, n_cycles)
        print_row(U, S, times)
        seconds[U] = np.median(times)
        archive[f"U-{U}"] = S
        colour = colormaps["plasma"]((U - 1) / 3)
        axes.plot(*get_imaginary_part(S.G_iw, 20), "o-", ms=3, color=colour, label=f"U = {U}")
    axes.set(xlabel=r"$\omega_n$", ylabel=r"Im $G(i\omega_n)$")
    axes.set_title(f"Mott transition at $\\beta D$ = {BETA:g}")
    axes.legend(frameon=False, ncols=2, fontsize=8)
    return seconds[COMPARED_U]


def compare_with_cthyb(archive, seconds, sigma_axes, spectrum_axes, n_cycles):
    """Solve the converged bath at `COMPARED_U` with the real CTHYB, and continue both results."""
    S = archive[f"U-{COMPARED_U}"]
    qmc = Solver(beta=BETA, gf_struct=GF_STRUCT, method="cthyb")
    qmc.G0_iw << S.G0_iw
    qmc_seconds = time_solve(qmc, h_int=COMPARED_U * n("up", 0) * n("down", 0), n_cycles=n_cycles)
    print_row(COMPARED_U, qmc, [qmc_seconds])
    green = S.G_iw["up"].data
    difference = np.abs(qmc.G_iw["up"].data - green).max() / np.abs(green).max()
    print(f"\nOn the same bath, CTHYB's G differs from ours by {difference:.1e}.\n")
    continued = Continuation().run(qmc)
    print(continued)
    archive["cthyb"] = qmc
    archive["continuation"] = continued

    label = f"CTHYB, {qmc_seconds:.0f} s"
    sigma_axes.plot(*get_imaginary_part(qmc.Sigma_iw, 60), ".", color="C0", label=label)
    label = f"triqs_mldmft, {1e3 * seconds:.0f} ms"
    sigma_axes.plot(*get_imaginary_part(S.Sigma_iw, 60), color="C3", label=label)
    sigma_axes.set(xlabel=r"$\omega_n$", ylabel=r"Im $\Sigma(i\omega_n)$", ylim=(-0.9, 0.3))
    sigma_axes.set_title(f"One solve, U = {COMPARED_U}")
    sigma_axes.legend(loc="upper left", framealpha=1)
    for result, label, colour in (
        (continued, "from CTHYB", "C0"),
        (Continuation().run(S), "from triqs_mldmft", "C3"),
    ):
        spectrum = result.spectral_function(Bethe(2 * HOPPING), COMPARED_U / 2)["up"]
        plot.spectral_function(spectrum, spectrum_axes, label=label, color=colour)
    spectrum_axes.set(xlim=(-3, 3), ylim=(0, 0.85), title="Spectrum, with its 90 % band")


def solve_srvo3(archive, max_iterations):
    """Run a plain DMFT loop for one electron in three equal t2g bands. Energies are in eV."""
    beta = 40.0
    U = 4.0
    J = 0.65
    steps = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, -1, 0)])
    hoppings = [-0.27, -0.27, -0.03, -0.085, -0.085]
    band = TightBinding(np.vstack([steps, -steps]), hoppings + hoppings)
    h_int = h_int_kanamori(["up", "down"], 3, *U_matrix_kanamori(3, U, J), J, off_diag=True)

    S = Solver(beta=beta, gf_struct=[("up", 3), ("down", 3)])
    S.Sigma_iw << (5 * U - 10 * J) / 6
    G_local = S.G_iw.copy()
    iw = np.array([complex(point) for point in G_local.mesh])[S.n_iw :]

    def compute_excess_density(mu):
        for name, block in G_local:
            green = band(iw + mu - S.Sigma_iw[name].data[S.n_iw :, 0, 0])
            block.data[:] = np.concatenate([green[::-1].conj(), green])[:, None, None] * np.eye(3)
        return G_local.total_density().real - 1

    print("\nSrVO3: three t2g orbitals, Kanamori U = 4 eV and J = 0.65 eV, at beta = 40 / eV")
    print("iteration  method   error estimate      Z  seconds")
    times = []
    for iteration in range(1, max_iterations + 1):
        compute_excess_density(brentq(compute_excess_density, 0, 4, xtol=1e-6))
        S.G0_iw << inverse(inverse(G_local) + S.Sigma_iw)
        times.append(time_solve(S, h_int=h_int, n_cycles=10**6))
        Z = 1 / (1 - S.Sigma_iw["up"].data[S.n_iw, 0, 0].imag * beta / np.pi)
        print(
            f"{iteration:9}  {S.method_used:8} {S.error_estimate:14.1e} {Z:6.3f} {times[-1]:8.2f}"
        )
        green = G_local["up"].data
        if np.abs(S.G_iw["up"].data - green).max() < 2e-3 * np.abs(green).max():
            break
    print(f"Z = {Z:.3f}, error estimate {S.error_estimate:.1e}, in {sum(times):.0f} s of solving.")
    archive["SrVO3"] = S


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("demo_output"), help="output directory")
parser.add_argument("--quick", action="store_true", help="a shorter CTHYB run and SrVO3 loop")
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)
cycle_count = 5000 if arguments.quick else 100_000

figure = Figure((12, 3.6), layout="constrained")
left, middle, right = figure.subplots(1, 3)
print("The first solves after an install compile the kernels, which takes some seconds.\n")
with HDFArchive(str(arguments.output / "demo.h5"), "w") as output:
    solve_seconds = scan_mott_transition(output, left, cycle_count)
    compare_with_cthyb(output, solve_seconds, middle, right, cycle_count)
    solve_srvo3(output, 2 if arguments.quick else 20)
figure.savefig(arguments.output / "demo.png", dpi=110)
print(f"\nWrote demo.h5 and demo.png in {arguments.output}.")
