"""The continuation on arrays: from the Matsubara blocks of one impurity to their estimates.

`continue_blocks` averages equivalent spin-orbitals, rotates each block as near to diagonal as it
can, and finds the moments. A diagonal block is continued orbital by orbital, any other as a matrix.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from ..errors import AccuracyWarning, UnsupportedError
from ..lattice import Lattice
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Matrix, Real
from ..util.storage import PathLike
from . import noise, orbitals, pretrained, uncertainty
from .correction import Proposal
from .estimate import BlockEstimate, Estimate, SpectralEnsemble
from .matrix.basis import Basis, find_basis, rotate_element_error
from .matrix.block import MAX_BLOCK_SIZE, MatrixData, continue_matrix
from .matsubara_data import UNNAMED_BLOCK, BlockMoments, MatsubaraData, average_equivalent
from .observation import (
    Moments,
    Observation,
    make_observation,
    make_observation_with_moments,
    validate_data,
)

__all__ = ["UNNAMED_BLOCK", "BlockMoments", "HubbardModel", "MatsubaraData", "continue_blocks"]

#: Above this `Observation.noise_on_green` the band is too narrow, with and without a known weight
#: (the coverage in tests/benchmarks/continuation/noise.py).
_MAX_NOISE_WITH_WEIGHT = 0.06
_MAX_NOISE_WITHOUT_WEIGHT = 0.012
#: A solver's error estimate is applied at this many frequencies, where G is largest.
_SOLVER_ERROR_FREQUENCY_COUNT = 16

OrbitalMethod = Callable[[Observation, Generator], Estimate]


@dataclass(frozen=True)
class HubbardModel:
    """A one-band lattice with H_int = `u` n_up n_down, at the chemical potential `mu`."""

    lattice: Lattice
    mu: float
    u: float


@dataclass(frozen=True, eq=False)
class _Orbital:
    """One diagonal element of the rotated input."""

    beta: float
    is_green: bool
    values: Complex
    error: Real | None
    green: Complex | None
    weiss: Complex | None

    @cached_property
    def cleaned(self) -> noise.NoiseEstimate:
        values, error = validate_data(self.values, self.error)
        return noise.estimate_noise(self.beta, values, error, self.green, is_green=self.is_green)

    @cached_property
    def smooth_sigma(self) -> Complex:
        """Sigma without its noise, on the whole input mesh."""
        observation = make_observation(self.beta, self.cleaned, Moments())
        if observation is not None:
            return orbitals.compute_smooth_sigma(observation, len(self.values))
        constant = Estimate.make_static(self.beta, self.cleaned, None).constants[0]
        return np.full(len(self.values), constant + 0j)

    def estimate_density(self, green: Complex) -> orbitals.Density:
        return orbitals.estimate_density(green, self.beta, self.cleaned.error)


def continue_blocks(
    data: MatsubaraData,
    *,
    method: str = "pretrained",
    model: PathLike | None = None,
    seed: int = 0,
    hubbard: HubbardModel | None = None,
) -> dict[str, BlockEstimate]:
    """Continue every block of one impurity. Equal blocks give one object.

    Parameters
    ----------
    data : MatsubaraData
    method : "pretrained" or "self_consistent"
    model : path, optional
        The networks of the method "pretrained"; by default the shipped ones.
    seed : int
        Each orbital starts from this seed, so its result does not depend on the other orbitals.
    hubbard : HubbardModel, optional
        It gives the moments where `data` has none. The method "self_consistent" requires it.
    """
    data = average_equivalent(data)
    bases = {block: _find_block_basis(data, block) for block in data.values}
    orbital_method = _select_method(data, method, model, hubbard)
    flavours = _split_orbitals(data, bases)
    moments = _find_moments(data, bases, flavours, hubbard)

    estimates: dict[tuple[_Orbital, Moments], Estimate] = {}
    distinct: dict[tuple[object, ...], BlockEstimate] = {}
    blocks = {}
    for block, basis in bases.items():
        tasks = list(zip(flavours[block], moments[block], strict=True))
        identity = (*tasks, data.values[block].tobytes())
        if identity not in distinct and basis.is_diagonal:
            for task in tasks:
                if task not in estimates:
                    estimates[task] = _continue_orbital(data, *task, orbital_method, seed)
            distinct[identity] = BlockEstimate([estimates[task] for task in tasks], basis.rotation)
        elif identity not in distinct:
            distinct[identity] = _continue_matrix(data, block, basis, flavours[block], model, seed)
        blocks[block] = distinct[identity]
    return blocks


def _find_block_basis(data: MatsubaraData, block: str) -> Basis:
    values = data.values[block]
    basis = find_basis(data.beta, values, data.get_element_error(block))
    if not basis.is_diagonal and values.shape[1] > MAX_BLOCK_SIZE:
        name = "The function" if block == UNNAMED_BLOCK else f"Block {block!r}"
        raise UnsupportedError(
            f"{name} has {values.shape[1]} orbitals and no rotation diagonalises it, but the limit "
            f"for a matrix continuation is {MAX_BLOCK_SIZE}: split it into its independent blocks."
        )
    return basis


def _select_method(
    data: MatsubaraData, method: str, model: PathLike | None, hubbard: HubbardModel | None
) -> OrbitalMethod:
    if method == "pretrained":
        network = pretrained.load_network(model, is_green=data.is_green)
        return lambda observation, rng: pretrained.continue_orbital(observation, network, rng)
    sizes = [values.shape[1] for values in data.values.values()]
    if sum(sizes) > 2 or data.is_green:
        raise UnsupportedError(
            'method="self_consistent" supports the self-energy of one orbital, but the input has '
            f'kind={data.kind!r} and {sum(sizes)} spin-orbitals: use method="pretrained".'
        )
    assert hubbard is not None
    from .training import self_consistent

    return lambda observation, rng: self_consistent.continue_orbital(
        observation, hubbard.lattice, hubbard.mu, hubbard.u, rng
    )


def _split_orbitals(data: MatsubaraData, bases: dict[str, Basis]) -> dict[str, list[_Orbital]]:
    """Return the rotated orbitals of each block. Equal orbitals are one object."""
    flavours: dict[str, list[_Orbital]] = {}
    distinct: dict[tuple[bytes | None, ...], _Orbital] = {}
    for block, basis in bases.items():
        rotate = partial(orbitals.get_rotated_diagonal, rotation=basis.rotation)
        values = rotate(data.values[block])
        green = None if data.green is None else rotate(data.green[block])
        weiss = None if data.weiss is None else rotate(data.weiss[block])
        error = data.get_element_error(block)
        if error is not None:
            error = np.einsum("naa->na", rotate_element_error(error, basis.rotation))
        elif (level := data.get_green_error(block)) and green is not None:
            error = np.full(green.shape, level) if data.is_green else level / np.abs(green) ** 2
        flavours[block] = []
        for index in range(len(basis.rotation)):
            columns = [None if f is None else f[:, index] for f in (values, error, green, weiss)]
            identity = tuple(None if column is None else column.tobytes() for column in columns)
            orbital = _Orbital(data.beta, data.is_green, *columns)  # type: ignore[arg-type]
            flavours[block].append(distinct.setdefault(identity, orbital))
    return flavours


def _project_moments(data: MatsubaraData, block: str, vectors: Matrix) -> list[Moments]:
    """Return the moments that `data` gives to each column of `vectors`."""
    if data.moments is not None:
        return orbitals.rotate_moments(*data.moments[block], vectors, data.moment_accuracy)
    return [Moments(0.0, 1.0) if data.is_green else Moments()] * vectors.shape[1]


def _derive_moments(
    data: MatsubaraData, flavours: list[_Orbital], hubbard: HubbardModel | None
) -> list[Moments] | None:
    """Return the moments of a diagonal Sigma that the interaction and the densities imply."""
    if hubbard is not None and len(flavours) <= 2:
        iw = 1j * compute_frequencies(data.beta, len(flavours[0].values))
        densities = [
            orbital.estimate_density(hubbard.lattice(iw + hubbard.mu - orbital.smooth_sigma))
            for orbital in flavours
        ]
        return [orbitals.compute_hubbard_moments(hubbard.u, other) for other in densities[::-1]]
    if data.interaction is None or data.interaction_levels is None or data.weiss is None:
        return None
    densities = [
        orbital.estimate_density(1 / (1 / np.asarray(orbital.weiss) - orbital.smooth_sigma))
        for orbital in flavours
    ]
    return orbitals.compute_interaction_moments(
        data.interaction, data.interaction_levels, densities
    )


def _find_moments(
    data: MatsubaraData,
    bases: dict[str, Basis],
    flavours: dict[str, list[_Orbital]],
    hubbard: HubbardModel | None,
) -> dict[str, list[Moments]]:
    """Return each flavour's moments: those of `data`, else those that its density implies."""
    is_diagonal = all(
        basis.is_diagonal and np.array_equal(basis.rotation, np.eye(len(basis.rotation)))
        for basis in bases.values()
    )
    if is_diagonal and data.moments is None and not data.is_green:
        flat = [orbital for members in flavours.values() for orbital in members]
        if derived := _derive_moments(data, flat, hubbard):
            remaining = iter(derived)
            return {block: [next(remaining) for _ in each] for block, each in flavours.items()}
    return {block: _project_moments(data, block, basis.rotation) for block, basis in bases.items()}


def _make_observation(
    data: MatsubaraData, cleaned: noise.NoiseEstimate, moments: Moments
) -> Observation | None:
    """Return the reduced form of `cleaned`, or None if its signal is too weak to define one."""
    if moments == Moments():
        return make_observation(data.beta, cleaned, moments)
    is_strict = data.moments is not None and not data.moment_accuracy
    return make_observation_with_moments(data.beta, cleaned, moments, strict=is_strict)


def _include_solver_error(
    data: MatsubaraData, ensemble: uncertainty.Ensemble, flavours: list[_Orbital], seed: int
) -> uncertainty.Ensemble:
    """Widen the `ensemble` of `flavours` by ``data.solver_error``, if there is one."""
    if data.solver_error is None or data.green is None:
        return ensemble
    green = np.array([np.asarray(each.green)[:_SOLVER_ERROR_FREQUENCY_COUNT] for each in flavours])
    error = data.solver_error * max(np.abs(values).max() for values in data.green.values())
    sensitivity = np.ones(green.shape) if data.is_green else np.abs(green) ** -2
    bounds = np.maximum(error, 1e-12) * sensitivity.sum(0)
    return uncertainty.add_solver_error(ensemble, data.beta, bounds, np.random.default_rng(seed))


def _continue_orbital(
    data: MatsubaraData, orbital: _Orbital, moments: Moments, method: OrbitalMethod, seed: int
) -> Estimate:
    observation = _make_observation(data, orbital.cleaned, moments)
    rng = np.random.default_rng(seed)
    if observation is None:
        estimate = uncertainty.continue_weak_signal(data.beta, orbital.cleaned, moments, rng)
    else:
        estimate = method(observation, rng)
    _warn_if_too_noisy(data, estimate, observation)
    return _include_solver_error(data, estimate, [orbital], seed)


def _continue_matrix(
    data: MatsubaraData,
    block: str,
    basis: Basis,
    flavours: list[_Orbital],
    model: PathLike | None,
    seed: int,
) -> BlockEstimate:
    network = pretrained.load_network(model, is_green=data.is_green)
    rotation: Matrix = basis.rotation

    def continue_projection(cleaned: noise.NoiseEstimate, vector: Matrix) -> Proposal:
        (moments,) = _project_moments(data, block, rotation @ vector[:, None])
        observation = _make_observation(data, cleaned, moments)
        rng = np.random.default_rng(seed)  # equal random numbers correlate the samples
        if observation is None:
            estimate = uncertainty.continue_weak_signal(data.beta, cleaned, moments, rng)
            proposal = Proposal(estimate, moments)
        else:
            proposal = pretrained.propose_spectra(observation, network, rng)
        if np.count_nonzero(vector) == 1:
            _warn_if_too_noisy(data, proposal.estimate, observation)
        return proposal

    error = data.get_element_error(block)
    matrix_data = MatrixData(
        data.beta,
        rotation.conj().T @ data.values[block] @ rotation,
        None if error is None else rotate_element_error(error, rotation),
        [orbital.cleaned for orbital in flavours],
        basis.is_symmetric,
    )
    matrix = continue_matrix(matrix_data, continue_projection, np.random.default_rng(seed))
    matrix = _include_solver_error(data, matrix, flavours, seed)
    if basis.is_symmetric:
        rotation = rotation.real
    constants, weights = (
        rotation @ m @ rotation.conj().T for m in (matrix.constants, matrix.weights)
    )
    matrix = replace(matrix, constants=constants, weights=weights)
    diagonal = _extract_diagonal(matrix, data.values[block], matrix_data, rotation)
    return BlockEstimate(diagonal, np.eye(len(rotation), dtype=complex), matrix)


def _extract_diagonal(
    matrix: SpectralEnsemble, values: Complex, data: MatrixData, rotation: Matrix
) -> list[Estimate]:
    """Return the diagonal elements of `matrix`, with the input `values` that were used."""
    count = min(len(cleaned.error) for cleaned in data.diagonal)
    errors = np.transpose([cleaned.error[:count] for cleaned in data.diagonal])
    errors = errors @ (np.abs(rotation) ** 2).T
    is_cut = any(cleaned.tail_start == count for cleaned in data.diagonal)
    return [
        Estimate(
            matrix.points,
            matrix.constants[:, a, a].real,
            matrix.weights[:, :, a, a].real,
            data.beta,
            values[:count, a, a],
            errors[:, a],
            count if is_cut else None,
        )
        for a in range(len(rotation))
    ]


def _has_visible_signal(estimate: Estimate) -> bool:
    """Return whether Im f is far above the scatter of the data, whatever their error bars."""
    w = compute_frequencies(estimate.beta, len(estimate.values))
    signal = -estimate.values.imag - 5 * noise.estimate_roughness(estimate.values, w)
    return bool(np.median(signal[:16]) > 1e-9 * abs(estimate.values[0]))


def _warn_if_too_noisy(
    data: MatsubaraData, estimate: Estimate, observation: Observation | None
) -> None:
    remedy = "use better statistics"
    max_noise = _MAX_NOISE_WITH_WEIGHT
    if observation is None or observation.moments.weight is None:
        max_noise = _MAX_NOISE_WITHOUT_WEIGHT
        remedy += ", or pass moments=, or pass the solver instead of its Sigma"
    if observation is not None and observation.noise_on_green > max_noise:
        message = (
            "The data are too noisy to determine the spectrum at high energy (relative noise "
            f"{observation.noise_on_green:.2g} on G), and the band may be too narrow: {remedy}."
        )
    elif observation is None and data.error is not None and _has_visible_signal(estimate):
        message = (
            f"The given error, {estimate.error[0]:.3g} at the first frequency, hides the frequency "
            "dependence of data that scatter far less: check it, or leave it out."
        )
    elif observation is None and estimate.weights[0].any():
        message = (
            "The data are too noisy to determine the spectrum: their frequency dependence hardly "
            f"exceeds the noise, and the band shows which weights are possible: {remedy}."
        )
    else:
        return
    warnings.warn(message, AccuracyWarning, stacklevel=2)
