"""MaxEnt (ana_cont) and MiniPole, each given the true error bars and moments.

pip install cython mini-pole; pip install --no-build-isolation ana_cont
"""

from contextlib import redirect_stdout
from itertools import combinations

import numpy as np
from scipy.integrate import trapezoid

from triqs_mldmft.continuation.grid import Grid

np.trapz = trapezoid  # noqa: NPY201  (ana_cont 1.1.2 calls it)
ENERGIES = 10 * np.tan(np.linspace(-np.pi / 2.1, np.pi / 2.1, 301)) / np.tan(np.pi / 2.1)
GRID = Grid(ENERGIES)
GAUSSIAN = np.exp(-(ENERGIES**2) / 8) / np.sqrt(8 * np.pi)


def solve_maxent(w_n, values, error, model, *, is_off_diagonal=False):
    """Return the spectral density at `ENERGIES`, with alpha from chi2kink."""
    from ana_cont.continuation import AnalyticContinuationProblem

    problem = AnalyticContinuationProblem(w_n, ENERGIES, values, "freq_fermionic")
    with redirect_stdout(None), np.errstate(all="ignore"):
        solution = problem.solve(
            "maxent_svd",
            optimizer="newton",
            model=model,
            stdev=error,
            offdiag=is_off_diagonal,
            alpha_determination="chi2kink",
            alpha_start=1e12,
            alpha_end=1,
            verbose=False,
        )
    return solution[0].A_opt


def continue_green_with_maxent(w_n, green, error):
    """Return G(z) from (n_iw, n, n) `green` and `error`.

    Off-diagonal elements use the entropy of a difference, with the default model sqrt(A_aa A_bb).
    """
    size = green.shape[1]
    density = np.zeros((len(ENERGIES), size, size), complex)
    for a in range(size):
        density[:, a, a] = solve_maxent(w_n, green[:, a, a], error[:, a, a], GAUSSIAN)
    for a, b in combinations(range(size), 2):
        model = np.sqrt(density[:, a, a].real * density[:, b, b].real) + 1e-8
        for phase in 1, 1j:
            part = (green[:, a, b] / phase + green[:, b, a] * phase) / 2
            if np.abs(part).max() > 1e-9:
                found = solve_maxent(w_n, part, error[:, a, b], model, is_off_diagonal=True)
                density[:, a, b] += phase * found
        density[:, b, a] = density[:, a, b].conj()
    weights = density[1:-1] * GRID.widths[:, None, None]
    total = np.einsum("jaa->a", weights).real
    weights /= np.sqrt(np.outer(total, total))
    return lambda z: np.tensordot(GRID.compute_kernel(z), weights, 1)


def count_above_noise(sigma, error, constant):
    ratios = np.einsum("naa->na", error / np.abs(sigma - constant + 1e-300)).max(1)
    return max(8, np.argmax(np.r_[ratios > 1, True]))


def continue_sigma_with_maxent(w_n, sigma, error, constant):
    """Return Sigma(z) through 1 / (iw + `constant` - Sigma), which is ana_cont at its best."""
    used = slice(count_above_noise(sigma, error, constant))
    identity = np.eye(sigma.shape[1])
    auxiliary = np.linalg.inv(1j * w_n[used, None, None] * identity + constant - sigma[used])
    squares = np.abs(auxiliary) ** 2
    green = continue_green_with_maxent(
        w_n[used], auxiliary, np.sqrt(squares @ error[used] ** 2 @ squares)
    )
    return lambda z: z[:, None, None] * identity + constant - np.linalg.inv(green(z))


def continue_green_with_poles(w_n, green, tolerance):
    """Return G(z) from MiniPole, for the frequencies up to 20 and the largest error `tolerance`."""
    from mini_pole import MiniPole

    used = slice(min(200, max(30, np.searchsorted(w_n, 20))))
    is_symmetric = bool(np.allclose(green, green.swapaxes(1, 2)))
    fit = MiniPole(green[used], w_n[used], err=tolerance, G_symmetric=is_symmetric)
    return lambda z: np.tensordot(1 / (z[:, None] - fit.pole_location), fit.pole_weight, 1)


def continue_sigma_with_poles(w_n, sigma, constant, tolerance):
    """Return Sigma(z) from MiniPole, through the auxiliary function, which has white noise."""
    identity = np.eye(sigma.shape[1])
    auxiliary = np.linalg.inv(1j * w_n[:, None, None] * identity + constant - sigma)
    green = continue_green_with_poles(w_n, auxiliary, tolerance)
    return lambda z: z[:, None, None] * identity + constant - np.linalg.pinv(green(z))
