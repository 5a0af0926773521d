"""The self-energy and density matrix of an Anderson model. Importing this loads numba."""

from typing import Any, NamedTuple

import numpy as np

from ....poles import Poles
from ....util.arrays import Complex, Matrix, Real
from . import kernels
from .hamiltonian import make_hamiltonian
from .lehmann import get_dense_plan, solve_dense_model
from .model import AndersonModel, Structure, get_structure
from .symmetry import average_over_spin_rotations

#: The allowed error of one state's Lanczos series, in units of the precision and of the size of G.
_LANCZOS_TOLERANCE = 10.0
#: Complete diagonalisation has all states anyway, so it keeps them down to this weight at least.
_DENSE_PRECISION = 1e-10
#: A frequency, in units of T, at which G is its 1/z term to machine precision.
_INFINITE_FREQUENCY = 1e30


class ModelSolution(NamedTuple):
    """The result of one diagonalisation.

    Attributes
    ----------
    density_matrix : (2**N, 2**N) array
    sigma : (n_y, N, N) array
        Sigma - Sigma_inf at i y.
    correlations : (n_y, k, k) array
        The anticommutator Green's function of the k observables, at i y.
    truncated_weight : float
        An estimate of the Boltzmann weight of the states that were left out.
    element_count : int
        The size of all occupied eigenvectors in float32 elements; 0 for a small model. The time is
        in proportion.
    """

    density_matrix: Matrix
    sigma: Complex
    correlations: Complex
    truncated_weight: float
    element_count: int


def solve_anderson_model(
    model: AndersonModel, beta: float, y: Real, precision: float, dtype: Any = np.float64
) -> ModelSolution:
    """Diagonalise `model` at inverse temperature `beta`.

    Parameters
    ----------
    model : AndersonModel
    beta : float
    y : (n_y,) array
        Positive, ascending frequencies.
    precision : float
        States with a smaller Boltzmann weight are left out, and iterations stop at this error.
    dtype : np.float32 or np.float64
        The working precision of large sectors. float32 is twice as fast, and good to about 1e-5.
    """
    structure = get_structure(model)
    plan = get_dense_plan(structure)
    count = structure.flavour_count
    if plan is None:
        density_matrix, green, truncated_weight, element_count = _solve_iteratively(
            model, structure, beta, y, precision, dtype
        )
    else:
        hamiltonian = make_hamiltonian(model, structure)
        truncated_weight = 0.0
        element_count = 0
        density_matrix, green = solve_dense_model(
            hamiltonian,
            structure.space.bath_table,
            plan,
            structure.operators[1],
            float(beta),
            y,
            min(precision, _DENSE_PRECISION),
        )
        green = _symmetrise_green_functions(structure, green)
    if len(structure.permutations) > 1:
        density_matrix = kernels.symmetrise_density_matrix(
            density_matrix, structure.local_images, structure.local_signs
        )
    if plan is None:
        sigma = _apply_dyson_equation(model, y, green[:, :count, :count], density_matrix)
    else:
        sigma = model.strength**2 * _apply_symmetric_estimator(structure, green)
    return ModelSolution(
        density_matrix, sigma, green[:, 2 * count :, 2 * count :], truncated_weight, element_count
    )


def _symmetrise_green_functions(structure: Structure, green: Complex) -> Complex:
    """Return the mean of (n_y, K, K) `green` over the permutations."""
    images = structure.operator_permutations
    return green[:, images[:, :, None], images[:, None]].sum(axis=1) / len(images)


def _apply_symmetric_estimator(structure: Structure, green: Complex) -> Complex:
    r"""Return :math:`G_{qq} - G_{qc} G_{cc}^{-1} G_{cq}`, which loses no digits at weak coupling.

    This is Sigma - Sigma_inf, after Kugler, "Improved estimator for numerical renormalization group
    calculations of the self-energy".
    """
    c = slice(0, structure.flavour_count)
    q = slice(c.stop, 2 * c.stop)
    if len(structure.groups) < structure.flavour_count:
        return green[:, q, q] - green[:, q, c] @ np.linalg.solve(green[:, c, c], green[:, c, q])
    diagonal = green[:, c, c].diagonal(axis1=1, axis2=2)
    return green[:, q, q] - green[:, q, c] * green[:, c, q] / diagonal[:, None]


def _apply_dyson_equation(
    model: AndersonModel, y: Real, green: Complex, density_matrix: Matrix
) -> Complex:
    """Return Sigma - Sigma_inf from G alone, which halves the Lanczos iterations."""
    hartree = model.atom.compute_moments(density_matrix, model.strength)[1]
    weiss = Poles(model.level + hartree, model.energies, model.hoppings)(1j * y)
    return 1j * y[:, None, None] * np.eye(len(hartree)) - weiss - np.linalg.inv(green)


def _solve_iteratively(
    model: AndersonModel, structure: Structure, beta: float, y: Real, precision: float, dtype: Any
) -> tuple[Matrix, Complex, float, int]:
    """Return rho before symmetrisation, the Green's functions, and the last two results."""
    from .response import compute_green_functions
    from .thermal import SectorOperators, find_thermal_states

    scaled_model = model._replace(
        strength=beta * model.strength,
        level=beta * model.level,
        energies=beta * model.energies,
        hoppings=beta * model.hoppings,
    )
    hamiltonian = make_hamiltonian(scaled_model, structure)
    operators = SectorOperators(hamiltonian, structure, dtype)
    states, truncated_weight = find_thermal_states(operators, precision)

    local_count = len(hamiltonian.local_energies)
    density_matrix = np.zeros((local_count, local_count), hamiltonian.hoppings.dtype)
    for charge, (_, vectors, weights) in states.items():
        kernels.add_density_matrix(
            structure.space.get_sector(charge), vectors, weights, density_matrix
        )
    if structure.spin is not None:
        raising = structure.local_spin_raising
        density_matrix = average_over_spin_rotations(
            density_matrix, raising, len(structure.spin.up)
        )

    # A lower estimate of max |G|, which an insulator approaches.
    green_scale = 1 / (np.pi + scaled_model.strength + np.abs(scaled_model.hoppings).max(initial=0))
    tolerance = _LANCZOS_TOLERANCE * precision * green_scale
    green = compute_green_functions(
        operators, states, np.append(beta * y, _INFINITE_FREQUENCY), tolerance
    )
    # Dyson's equation multiplies an error of G's total weight by the frequency: remove it.
    flavours = slice(0, structure.flavour_count)
    weight = _symmetrise_green_functions(structure, 1j * _INFINITE_FREQUENCY * green[-1:])[0]
    scaling = np.eye(len(weight), dtype=complex)
    scaling[flavours, flavours] = (
        1.5 * scaling[flavours, flavours] - 0.5 * weight[flavours, flavours]
    )
    green = beta * scaling @ _symmetrise_green_functions(structure, green[:-1]) @ scaling
    element_count = sum(sector.vectors.nbytes for sector in states.values()) // 4
    return density_matrix / density_matrix.trace().real, green, truncated_weight, element_count
