"""The default real mesh: it contains the continued function and the lattice's band."""

from collections.abc import Sequence

import numpy as np

from ..lattice import Lattice
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Real
from .estimate import BlockEstimate, Estimate
from .matsubara_data import MatsubaraData

POINT_COUNT = 2001
#: The mesh contains this fraction of each spectrum. Noise leaves a little weight at any energy, so
#: it ends at this multiple of the energy that contains 80 % of the weight, at the latest.
_WEIGHT_FRACTION = 0.997
_MAX_TAIL_RATIO = 4.0
#: A band extends to at most about this multiple of its r.m.s. energy.
_BAND_EDGE_RATIO = 2.8
#: The half width when nothing defines an energy scale.
_STATIC_HALF_WIDTH = 10.0


def _find_spectral_edge(estimate: Estimate) -> float:
    distances = np.abs(estimate.points[1:-1])
    weights = estimate.weights[0] if estimate.weights[0].any() else estimate.weights.sum(0)
    if not weights.any():
        return 0.0
    order = np.argsort(distances)
    fractions = np.cumsum(weights[order]) / weights.sum()
    bulk, edge = distances[order][np.searchsorted(fractions, [0.8, _WEIGHT_FRACTION])]
    return float(min(edge, max(_MAX_TAIL_RATIO * bulk, estimate.points[-1] / 4)))


def _estimate_band_edge(data: MatsubaraData, blocks: dict[str, BlockEstimate]) -> float:
    """Return about the largest |energy| of the Hartree-shifted band, from G0 or G; else 0."""
    edge = 0.0
    for block, estimate in blocks.items():
        if data.weiss is not None:
            inverse = np.linalg.inv(data.weiss[block][-1:])[0]
            count = len(data.weiss[block])
        elif data.green is not None:
            count = min(len(orbital.values) for orbital in estimate.orbitals)
            inverse = np.linalg.inv(data.green[block][count - 1]) + data.sigma[block][count - 1]
        else:
            continue
        w = compute_frequencies(data.beta, count)[-1]
        hartree = estimate.evaluate(1e8j * w)[0, 0]
        hybridisation = (1j * w * np.eye(len(inverse)) - inverse + hartree).diagonal()
        radii = _BAND_EDGE_RATIO * np.sqrt(np.abs(w * hybridisation.imag))
        edge = max(edge, (np.abs(hybridisation.real) + radii).max())
    return edge


def compute_lattice_edge(blocks: list[BlockEstimate], lattice: Lattice, mu: float | None) -> float:
    """Return the largest |energy| of the band of `lattice`, with the Hartree term and `mu`."""
    constants: Real = np.array([e.constants[0] for block in blocks for e in block.orbitals])
    shift = 0.0 if mu is None else np.abs(lattice.mean + constants - mu).max()
    return float(shift + _BAND_EDGE_RATIO * lattice.D / 2)


def round_up(value: float) -> float:
    """Return the least number of one significant digit that is not below `value`."""
    unit = 10 ** np.floor(np.log10(value))
    return float(unit * np.ceil(value / unit))


def choose_real_mesh(
    sources: Sequence[MatsubaraData],
    results: list[dict[str, BlockEstimate]],
    lattice: Lattice | None = None,
    mu: float | None = None,
) -> tuple[float, float, int]:
    """Return (w_min, w_max, n_w) of one symmetric mesh for the `results` of all `sources`.

    For a self-energy it also contains the spectral function: the band of `lattice` at `mu`, or that
    which G0 or G imply, and the Hubbard bands.
    """
    half_width = 0.0
    for data, blocks in zip(sources, results, strict=True):
        estimates = {estimate for block in blocks.values() for estimate in block.orbitals}
        edge = max(map(_find_spectral_edge, estimates))
        if data.is_green:
            half_width = max(half_width, 1.2 * edge)
            continue
        band_edge = _estimate_band_edge(data, blocks)
        if lattice is not None:
            band_edge = max(band_edge, compute_lattice_edge(list(blocks.values()), lattice, mu))
        repulsion = max(estimate.weights[0].sum() for estimate in estimates) ** 0.5
        scale = max(estimate.points[-1] * estimate.weights[0].any() for estimate in estimates)
        half_width = max(half_width, edge, scale / 6, band_edge + repulsion)
    half_width = round_up(half_width or _STATIC_HALF_WIDTH)
    return -half_width, half_width, POINT_COUNT
