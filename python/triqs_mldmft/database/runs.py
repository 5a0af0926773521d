"""Adding a user's own converged Monte Carlo run to a database."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..continuation import noise, orbitals
from ..convert.lattices import convert_one_band_lattice
from ..dmft import find_coexisting_solution, solve_dmft
from ..errors import InputError, UnsupportedError
from ..impurity.ed.method import ED
from ..impurity.learned.method import Learned
from ..io.inputs import read_sources
from ..lattice_problem import DMFTResult, LatticeProblem
from ..numerics.causal import project_on_poles
from ..poles import Poles
from ..util.arrays import Complex
from ..util.storage import PathLike
from ..util.threads import limit_blas_threads
from .records import compute_problem_key, encode_record
from .storage import open_writer

# Acceptance thresholds. tests/database/test_runs.py has a run on each side of them.
#: A run is refused above this distance from the solution of the stated model.
_MAX_DISTANCE = 0.2
#: A run is stored as not converged above this distance.
_MAX_CONVERGED_DISTANCE = 0.03
#: Sigma(iw_0) of a spin may differ from the mean by these fractions of Im Sigma(iw_0) and of U.
_MAX_RELATIVE_SPIN_DIFFERENCE = 0.2
_MAX_SPIN_DIFFERENCE_PER_U = 0.01

_REFERENCE_LOOP_TOLERANCE = 5e-4
_TRIAL_POLE_COUNT = 401
_DENSITY_ITERATIONS = 8


def add_run(
    database: PathLike, source: Any, *, lattice: Any, U: float, mu: float, key: str | None = None
) -> DMFTResult:
    """Add a converged paramagnetic one-band run to a database, and return it as stored.

    Archives rarely hold the model, so it has to be given. A DMFT loop with ED then checks that the
    run solves it. A run more than 3 % from that loop's solution is stored as not converged, and
    never trained on. A run more than 20 % from it is refused.

    Parameters
    ----------
    database : path
        A new or an existing database.
    source
        The path of a TRIQS archive, a solver, or the self-energy as a ``Gf`` or ``BlockGf``.
    lattice, U, mu
        The model, with H_int = U n_up n_down, so that half filling is at mu = U/2.
    key : str, optional
        The entry of an archive; by default its last iteration.
    """
    data, *other_impurities = read_sources(source, key)
    if other_impurities:
        raise UnsupportedError(
            f"The run has {len(other_impurities) + 1} impurities: a database contains single-site "
            "solutions."
        )
    sigma_iw = np.hstack([values.diagonal(axis1=1, axis2=2) for values in data.sigma.values()])
    _check_paramagnetic_single_band(sigma_iw, U)
    problem = LatticeProblem(convert_one_band_lattice(lattice), data.beta, U, mu)
    options: dict[str, Any] = {"surrogate": Learned(), "tolerance": _REFERENCE_LOOP_TOLERANCE}
    with limit_blas_threads():
        run = _fit_causal_result(problem, float(mu), sigma_iw.mean(axis=1))
        reference = solve_dmft(problem, ED(), start=run, **options)
        coexisting = find_coexisting_solution(reference, ED(), **options) is not None
    distance = run.distance(reference)
    if distance > _MAX_DISTANCE:
        raise InputError(
            f"The run is {distance:.0%} from the solution for U = {U} and mu = {mu}: check the "
            "lattice and its energy unit, that mu is U/2 at half filling, and that the run has "
            "converged."
        )
    run = replace(
        run,
        solution=replace(run.solution, error_estimate=distance),
        converged=distance < _MAX_CONVERGED_DISTANCE,
        error_estimate=distance,
        rate=reference.rate,
        coexisting=coexisting,
    )
    problem_key = compute_problem_key(problem, sigma_iw)
    with open_writer(database) as writer:
        if problem_key not in writer.keys:
            writer.add_records([encode_record(run, problem_key)])
    return run


def _check_paramagnetic_single_band(sigma_iw: Complex, u: float) -> None:
    """Raise `UnsupportedError` unless the (n_iw, n_flavours) `sigma_iw` has two equal spins."""
    if (flavour_count := sigma_iw.shape[1]) > 2:
        raise UnsupportedError(
            f"The run has {flavour_count} spin-orbitals: a database holds one-band solutions."
        )
    first = sigma_iw[0]
    limit = _MAX_RELATIVE_SPIN_DIFFERENCE * np.abs(first.imag).max()
    if np.abs(first - first.mean()).max() > limit + _MAX_SPIN_DIFFERENCE_PER_U * abs(u):
        raise UnsupportedError(
            f"The two spins of the run differ, with Sigma(iw_0) = {first[0]:.3g} and "
            f"{first[1]:.3g}: a database holds paramagnetic solutions."
        )


def _fit_causal_result(problem: LatticeProblem, mu: float, sigma_iw: Complex) -> DMFTResult:
    """Fit the (n_iw,) `sigma_iw` by a causal self-energy with the moments of its own density."""
    u = problem.u
    estimate = noise.estimate_noise(problem.beta, sigma_iw)
    nodes, values, covariance = noise.reduce_to_nodes(estimate.values, estimate.error)
    weights = covariance.diagonal() ** -0.5
    first_frequency = np.pi / problem.beta
    grid_extent = np.arcsinh((4 * problem.lattice.D + 2 * abs(u)) / first_frequency)
    energies = first_frequency * np.sinh(np.linspace(-grid_extent, grid_extent, _TRIAL_POLE_COUNT))
    sigma = estimate.smooth
    for _ in range(_DENSITY_ITERATIONS):
        g_iw = problem.compute_local_green(mu, sigma(problem.iw)[:, 0, 0])
        n = orbitals.estimate_density(g_iw, problem.beta, estimate.error).value
        n = float(np.clip(n, 0, 1))
        poles = project_on_poles(
            nodes * first_frequency, values - u * n, u**2 * n * (1 - n), weights, energies
        )
        sigma = Poles.scalar(u * n, *poles[:2])
    return DMFTResult(problem, mu, problem.solution(mu, sigma, 2 * n, "cthyb", np.inf))
