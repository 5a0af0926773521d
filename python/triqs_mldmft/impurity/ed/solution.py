"""From values of Sigma at a few frequencies to an `ImpuritySolution`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ...numerics.moment_fit import fit_poles_with_moments
from ...poles import Poles
from ...problem import ImpurityProblem, ImpuritySolution
from ...util.arrays import Complex, Integer, Matrix, Real
from .blocks import BlockProjection
from .diagonalisation import adapt_precision
from .discretisation import Discretisation, Levels, choose_nodes
from .engine.atom import MAX_DENSE_DENSITY_MATRIX, get_atom
from .engine.model import Group, Structure, get_structure, make_anderson_model
from .engine.solve import ModelSolution, solve_anderson_model
from .error_norm import ErrorNorm, compute_sensitivities
from .groups import drop_zero_imaginary_part, join_groups, perturb_groups, select_group


def solve_discrete_bath(
    problem: ImpurityProblem, baths: Sequence[Poles], precision: float
) -> ImpuritySolution:
    """Diagonalise the interaction of `problem` with given `baths`, one for each flavour or block.

    Each bath's constant is the level. The error estimate is left at zero.
    """
    weiss = Poles.direct_sum(list(baths))
    atom, strength = get_atom(problem.interaction)
    model = make_anderson_model(atom, strength, weiss)
    y = choose_nodes(weiss, strength, problem.beta, precision)
    values = solve_anderson_model(
        model, problem.beta, y, adapt_precision(precision, weiss, strength)
    )
    occupations, hartree, weight = atom.compute_moments(values.density_matrix, strength)
    inverse_g0 = 1j * y[:, None, None] * np.eye(len(hartree)) - weiss(1j * y)
    green = np.linalg.inv(inverse_g0 - values.sigma - hartree)
    structure = get_structure(model)
    sensitivities = compute_sensitivities(green, values.sigma, weiss)
    sigma = _fit_groups(
        structure.groups,
        structure.permutations,
        y,
        values.sigma,
        (hartree, weight),
        sensitivities,
        precision,
    )
    return _split_into_blocks(problem, sigma, occupations, values.density_matrix, tuple(baths))


def make_solution(
    discretisation: Discretisation,
    values: ModelSolution,
    perturbation: ModelSolution | None,
    levels: Levels,
    accuracy: float,
) -> ImpuritySolution:
    """Return the causal solution with exact moments that is closest to `values` at the nodes.

    Its error estimate is what that projection adds to the error of `values`.

    Parameters
    ----------
    discretisation : Discretisation
    values : ModelSolution
        A diagonalisation, or a linear combination of several.
    perturbation : ModelSolution or None
        The effect of the decomposition's perturbation, which is added to first order.
    levels : tuple
        Those of the bath that the solution reports.
    accuracy : float
        The error at which the fit of Sigma may stop.
    """
    decomposition = discretisation.decomposition
    structure = discretisation.base_structure
    y = discretisation.nodes
    norm = ErrorNorm(discretisation, values)
    projection = BlockProjection(discretisation)
    whole_sigma = norm.add_hartree_term(values)
    target = projection.project_sigma(whole_sigma)
    density_matrix = _project_on_positive_matrices(values.density_matrix, structure)
    occupations, hartree, weight = projection.compute_moments(density_matrix)
    sensitivities = compute_sensitivities(norm.green, values.sigma, discretisation.reference_weiss)
    sigma = _fit_groups(
        projection.groups,
        projection.permutations,
        y,
        target - hartree,
        (hartree, weight),
        sensitivities,
        accuracy,
    )
    error = norm.measure_sigma(sigma(1j * y) - target).max()
    correlation = None
    if decomposition.observables:
        correlation = _fit_correlation(discretisation, values, norm.correlator_scale, accuracy)
        error = max(error, norm.measure_correlations(correlation(1j * y) - values.correlations))
    if perturbation is not None:
        change = (
            projection.project_sigma(whole_sigma + norm.add_hartree_term(perturbation)) - target
        )
        error += norm.measure_sigma(change).max()
        density_matrix = density_matrix + perturbation.density_matrix
        occupations, hartree, weight = projection.compute_moments(density_matrix)
        sigma = perturb_groups(sigma, y, change, sensitivities.max(axis=1))
        sigma = sigma.with_moments(hartree, weight)
    if (rotation := decomposition.rotation) is not None:
        sigma = sigma.transform(rotation)
        occupations = rotation.conj() @ occupations @ rotation.T
        fock_rotation = decomposition.fock_rotation
        density_matrix = fock_rotation @ density_matrix @ fock_rotation.conj().T
    baths = _list_reported_baths(discretisation, levels)
    solution = _split_into_blocks(discretisation.problem, sigma, occupations, density_matrix, baths)
    return replace(solution, error_estimate=float(error), correlation=correlation)


def _fit_groups(
    groups: list[Group],
    permutations: Integer,
    y: Real,
    sigma: Complex,
    moments: tuple[Matrix, Matrix],
    sensitivities: Real,
    accuracy: float,
) -> Poles:
    """Return Sigma as (N, N) poles with these `moments`. Symmetric copies are bit-identical."""
    parts: dict[Group, Poles] = {}
    fitted_flavours: set[int] = set()
    for group in groups:
        if group[0] in fitted_flavours:
            continue
        rows, columns = np.ix_(group, group)
        hartree, weight = (moment[rows, columns] for moment in moments)
        poles = fit_poles_with_moments(
            y,
            sigma[:, rows, columns],
            hartree,
            weight,
            sensitivities[:, group].max(axis=1),
            accuracy,
        )
        for image in permutations[:, group].tolist():
            if image[0] not in fitted_flavours:
                fitted_flavours.update(image)
                parts[tuple(image)] = poles
    return join_groups(list(parts.values()), list(parts))


def _fit_correlation(
    discretisation: Discretisation, values: ModelSolution, scale: float, accuracy: float
) -> Poles:
    """Return the anticommutator Green's function of the observables."""
    assert discretisation.decomposition.observables is not None
    operators = discretisation.decomposition.observables.operators
    adjoints = [operator.conj().T for operator in operators]
    weight = np.array(
        [
            [
                (left @ right + right @ left).multiply(values.density_matrix.T).sum()
                for right in adjoints
            ]
            for left in operators
        ]
    )
    y = discretisation.nodes
    return fit_poles_with_moments(
        y, values.correlations, np.zeros(weight.shape), weight, y / scale, accuracy
    )


def _list_reported_baths(discretisation: Discretisation, levels: Levels) -> tuple[Poles, ...]:
    """Return the bath in the user's basis: by flavour if it is diagonal there, or else by block."""
    decomposition = discretisation.decomposition
    is_diagonal = len(decomposition.groups) == len(decomposition.hoppings)
    if is_diagonal and decomposition.rotation is None and not decomposition.hoppings.any():
        return tuple(discretisation.list_baths(levels))
    weiss = discretisation.make_weiss_poles(levels)
    if decomposition.rotation is not None:
        weiss = weiss.transform(decomposition.rotation)
    return tuple(select_group(weiss, block) for block in discretisation.problem.flavours.values())


def _split_into_blocks(
    problem: ImpurityProblem,
    sigma: Poles,
    occupations: Matrix,
    density_matrix: Matrix,
    baths: tuple[Poles, ...],
) -> ImpuritySolution:
    """Return the solution whose blocks are those of the (N, N) `sigma` and `occupations`."""
    block_sigmas = {}
    block_occupations = {}
    distinct: dict[bytes, tuple[Poles, Matrix]] = {}
    for name, flavours in problem.flavours.items():
        poles = select_group(sigma, flavours)
        own = slice(flavours.start, flavours.stop)
        results = poles, drop_zero_imaginary_part(occupations[own, own])
        # Blocks that are equal by symmetry share one object, and are evaluated once.
        key = poles.constant.tobytes() + poles.energies.tobytes() + poles.amplitudes.tobytes()
        is_shared = len(poles.energies) > 0
        block_sigmas[name], block_occupations[name] = (
            distinct.setdefault(key, results) if is_shared else results
        )
    if len(density_matrix) > MAX_DENSE_DENSITY_MATRIX:
        density_matrix = sparse.csr_matrix(density_matrix)
    return ImpuritySolution(
        problem, block_sigmas, block_occupations, "ed", 0.0, density_matrix, baths
    )


def _project_on_positive_matrices(density_matrix: Matrix, structure: Structure) -> Matrix:
    """Return the nearest positive matrix of trace 1: a combination can have negative weights."""
    result = density_matrix.copy()
    charges = structure.space.local_charges
    for charge in np.unique(charges):
        states = np.flatnonzero(charges == charge)
        block = states[:, None], states
        weights, vectors = np.linalg.eigh(density_matrix[block])
        if weights[0] < 0:
            result[block] -= (vectors * np.minimum(weights, 0)) @ vectors.conj().T
    return result / result.trace().real
