"""Green's functions of thermally occupied states, by Lanczos iteration.

Lanczos iteration gives diagonal elements only. An off-diagonal element follows from those of
O_k + O_l and, for a complex model, of O_k + i O_l.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import combinations

import numpy as np

from ....errors import AccuracyError
from ....util.arrays import Complex, Matrix, Real
from . import kernels, krylov
from .model import Transition
from .thermal import SectorOperators, SectorStates

#: Start vectors are processed in batches of about this many numbers.
_BATCH_ELEMENTS = 2e7


@lru_cache(maxsize=16)
def _get_polarisation(size: int, is_complex: bool) -> tuple[Matrix, Matrix]:
    """Return (n, size) vectors u, and the (n, size, size) map from all u^+ G u to the matrix G."""
    identity = np.eye(size)
    phases = (1, 1j) if is_complex else (1,)
    mixtures = [a + phase * b for a, b in combinations(identity, 2) for phase in phases]
    vectors = np.array([*identity, *mixtures])
    forms = (vectors.conj()[:, :, None] * vectors[:, None]).reshape(len(vectors), -1)
    return vectors, np.linalg.pinv(forms).T.reshape(-1, size, size)


def compute_green_functions(
    operators: SectorOperators, states: dict[int, SectorStates], y: Real, tolerance: float
) -> Complex:
    """Return the (len(y), K, K) Green's functions at i `y`, not yet averaged over permutations.

    Energies are in units of the temperature. `tolerance` bounds the absolute error of each state's
    contribution at ``y[0]``.
    """
    structure = operators.structure
    operator_count = structure.operator_permutations.shape[1]
    green = np.zeros((len(y), operator_count, operator_count), complex)
    # All start vectors of one target sector share its matrix, and so the lanes of a register.
    sources: dict[int, list[tuple[int, Transition]]] = defaultdict(list)
    for charge in states:
        for transition in structure.list_transitions(charge):
            sources[transition.target].append((charge, transition))
    for target, transitions in sources.items():
        batch: list[tuple[Transition, SectorStates]] = []
        for index, (charge, transition) in enumerate(transitions):
            vectors = _make_start_vectors(operators, charge, transition, states[charge].vectors)
            batch.append((transition, states[charge]._replace(vectors=vectors)))
            is_full = sum(part.vectors.size for _, part in batch) > _BATCH_ELEMENTS
            if is_full or index == len(transitions) - 1:
                _add_batch(operators, target, batch, y, tolerance, green)
                batch = []
    if not np.isfinite(green).all():
        raise AccuracyError(
            "Lanczos iteration did not converge. Decrease beta or increase precision."
        )
    return green


def _make_start_vectors(
    operators: SectorOperators, charge: int, transition: Transition, vectors: Matrix
) -> Matrix:
    """Return the (n_polarisations * count, dimension) images of (count, dimension) `vectors`."""
    space = operators.structure.space
    target_starts = space.get_sector(transition.target).starts
    size = len(transition.operators)
    images = np.zeros((size, len(vectors), target_starts[-1]), vectors.dtype)
    for operator_index, image in zip(transition.operators, images, strict=True):
        kernels.apply_local_operator(
            operators.structure.operators[transition.sign],
            operator_index,
            space.get_sector(charge).starts,
            target_starts,
            vectors,
            image,
        )
    if size > 1:
        mixtures = _get_polarisation(size, np.iscomplexobj(vectors))[0]
        mixtures = mixtures if transition.sign == 1 else mixtures.conj()
        images = mixtures.astype(vectors.dtype) @ images.reshape(size, -1)
    return images.reshape(-1, target_starts[-1])


def _add_batch(
    operators: SectorOperators,
    target: int,
    batch: list[tuple[Transition, SectorStates]],
    y: Real,
    tolerance: float,
    green: Complex,
) -> None:
    """Add the transitions of `batch`, with start vectors in `target`, to `green`."""
    operator = operators.get_operator(target)
    vectors = np.concatenate([part.vectors for _, part in batch]).view(operators.dtype)
    repeats = [len(part.vectors) // len(part.energies) for _, part in batch]
    pairs = list(zip(batch, repeats, strict=True))
    energies = np.concatenate([part.energies for (_, part), count in pairs for _ in range(count)])
    weights = np.concatenate(
        [
            part.weights * transition.multiplicity
            for (transition, part), count in pairs
            for _ in range(count)
        ]
    )
    order = np.argsort(-weights * np.einsum("ij,ij->i", vectors, vectors), kind="stable")
    values = krylov.compute_resolvents(
        operator.matrix, vectors, order, energies - operator.offset, tolerance / weights, y
    )
    values *= weights[:, None]
    start = 0
    for (transition, part), count in pairs:
        forms = values[start : start + len(part.vectors)].reshape(count, -1, len(y)).sum(axis=1)
        start += len(part.vectors)
        if transition.sign == -1:  # 1 / (i y + H - E) = -conj(1 / (i y + E - H))
            forms = -forms.conj()
        if count == 1:
            green[:, transition.operators[0], transition.operators[0]] += forms[0]
        else:
            reconstruction = _get_polarisation(len(transition.operators), operator.is_complex)[1]
            rows, columns = np.ix_(transition.operators, transition.operators)
            green[:, rows, columns] += np.tensordot(forms.T, reconstruction, 1)
