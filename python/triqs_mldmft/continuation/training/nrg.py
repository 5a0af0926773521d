"""A small numerical renormalisation group, which gives the training set real-axis self-energies.

One channel, with charge and Sz conserved. The discretisation is that of Zitko and Pruschke (2009),
the spectra come from the full density matrix of Weichselbaum and von Delft (2007), and the
self-energy is the symmetric estimator I - F^2 / G of Kugler (2022). It keeps few states, and is
accurate to a few per cent: tests/continuation/test_nrg.py measures that.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import hessenberg

from ...util.arrays import Integer, Real
from ..grid import Grid

#: The ratio of successive energy intervals, Lambda.
_DISCRETISATION = 4.0
_KEPT_STATE_COUNT = 150
#: The truncation moves up by at most this many states, to the widest gap between levels.
_TRUNCATION_WINDOW = 20
#: The bin width of the discrete spectra, in asinh(w / T).
_BIN_WIDTH = 0.02
_PHONON_STATE_COUNT = 10
_SAMPLES_PER_INTERVAL = 32

#: A sector is the integer 1000 * charge + 2 Sz.
_UP = 1001
_DOWN = 999
#: The sectors of the states 0, up, down and both of one site.
_SITE_SECTORS = (0, _UP, _DOWN, _UP + _DOWN)
#: For each spin, the elements (target state, source state, sign) of a site's annihilator.
_ANNIHILATOR_ELEMENTS = {_UP: ((0, 1, 1), (2, 3, 1)), _DOWN: ((0, 2, 1), (1, 3, -1))}
_ANNIHILATOR_UP = np.array([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]], float)
_ANNIHILATOR_DOWN = np.array([[0, 0, 1, 0], [0, 0, 0, -1], [0, 0, 0, 0], [0, 0, 0, 0]], float)

BySector = dict[int, Any]
#: The levels and hoppings of a chain's sites.
Chain = tuple[Real, Real]


@dataclass(frozen=True)
class LocalModel:
    """An orbital with a repulsion `u`, and optionally either a local spin or a phonon.

    `exchange` couples it to a spin of size `spin`. `coupling` couples n - 1 to a phonon of energy
    `phonon_energy`.
    """

    u: float
    exchange: float = 0.0
    spin: float = 0.5
    coupling: float = 0.0
    phonon_energy: float = 0.0

    def make_interaction(self) -> tuple[Real, Integer]:
        """Return the interaction on (orbital) x (spin or phonon), and the sector of each state."""
        n_up = _ANNIHILATOR_UP.T @ _ANNIHILATOR_UP
        n_down = _ANNIHILATOR_DOWN.T @ _ANNIHILATOR_DOWN
        if self.exchange:
            m = np.arange(-self.spin, self.spin + 1)
            raising = np.diag(np.sqrt(self.spin * (self.spin + 1) - m[:-1] * m[1:]), -1)
            flip = np.kron(_ANNIHILATOR_DOWN.T @ _ANNIHILATOR_UP, raising)
            matrix = self.exchange / 2 * (np.kron(n_up - n_down, np.diag(m)) + flip + flip.T)
            sectors = (2 * m).astype(int)
        else:
            quanta = np.arange(_PHONON_STATE_COUNT if self.coupling else 1)
            lowering = np.diag(np.sqrt(quanta[1:]), 1)
            matrix = self.coupling * np.kron(n_up + n_down - np.eye(4), lowering + lowering.T)
            matrix = matrix + self.phonon_energy * np.kron(np.eye(4), np.diag(quanta))
            sectors = 0 * quanta
        matrix = matrix + self.u * np.kron(n_up @ n_down, np.eye(len(sectors)))
        return matrix, np.add.outer(_SITE_SECTORS, sectors).ravel()


def make_wilson_chain(grid: Grid, bath: Real, twist: float, temperature: float) -> Chain:
    """Return the chain of the hybridisation weights `bath` on `grid`, down to `temperature`.

    0 < `twist` <= 1 shifts the logarithmic intervals.
    """
    centre = len(bath) // 2
    w = grid.edges[centre:]
    levels = []
    weights = []
    for sign, side in (1, bath[centre:]), (-1, bath[:centre][::-1]):
        # A small background keeps the cumulative weight invertible inside a gap.
        cumulative = np.r_[0, np.cumsum(side + 1e-4 * bath.sum() * np.diff(w) * np.exp(-w[1:]))]
        band_edge = np.interp(0.99 * cumulative[-1], cumulative, w)
        count = max(3, int(np.log(4 * band_edge / temperature) / np.log(_DISCRETISATION)) + 3)
        x = twist - 1 + np.arange(_SAMPLES_PER_INTERVAL * count + 1) / _SAMPLES_PER_INTERVAL
        mass = np.interp(np.where(x > 0, band_edge * _DISCRETISATION**-x, w[-1]), w, cumulative)
        mean_mass = ((mass[1:] + mass[:-1]) / 2).reshape(count, -1).mean(1)
        levels.append(sign * np.interp(mean_mass, cumulative, w))
        weights.append(-np.diff(mass[::_SAMPLES_PER_INTERVAL]))
    star = np.diag(np.r_[0, *levels])
    star[0, 1:] = star[1:, 0] = np.sqrt(np.concatenate(weights))
    chain = hessenberg(star)
    hoppings = abs(np.diag(chain, 1))
    length = np.flatnonzero(np.r_[True, hoppings[1:] > temperature / 2])[-1] + 2
    return np.diag(chain)[1:][:length], hoppings[:length]


@dataclass
class _Shell:
    """The eigenstates after adding one site. An operator is stored under its source sector."""

    energies: BySector
    vectors: BySector
    #: {site state: the slice of rows of `vectors` that have it}
    rows: BySector
    kept_counts: BySector
    #: d and [d, H_int] of spin up, stacked.
    impurity_operators: BySector
    #: For each spin, the annihilator of the last site between kept states.
    site_operators: dict[int, BySector]


def _get_charge(sector: int) -> int:
    return (sector + 500) // 1000


def _get_parity(sector: int) -> int:
    return 1 - 2 * (_get_charge(sector) % 2)


def _make_first_shell(model: LocalModel, level: float) -> _Shell:
    interaction, sectors = model.make_interaction()
    identity = np.eye(len(sectors) // 4)
    up = np.kron(_ANNIHILATOR_UP, identity)
    down = np.kron(_ANNIHILATOR_DOWN, identity)
    hamiltonian = interaction + level * (up.T @ up + down.T @ down)
    energies = {}
    basis = {}
    for q in map(int, np.unique(sectors)):
        projector = np.eye(len(sectors))[:, sectors == q]
        energies[q], vectors = np.linalg.eigh(projector.T @ hamiltonian @ projector)
        basis[q] = projector @ vectors

    def split_operator(operator: Real, spin: int) -> BySector:
        return {q: basis[q - spin].T @ operator @ basis[q] for q in basis if q - spin in basis}

    impurity_operators = split_operator(np.array([up, up @ interaction - interaction @ up]), _UP)
    site_operators = {_UP: split_operator(up, _UP), _DOWN: split_operator(down, _DOWN)}
    kept_counts = {q: len(values) for q, values in energies.items()}
    return _Shell(energies, {}, {}, kept_counts, impurity_operators, site_operators)


def _diagonalise_shell(
    previous: _Shell, level: float, hopping: float
) -> tuple[BySector, BySector, BySector]:
    """Return the energies, vectors and row slices of the kept states plus one site."""
    diagonals: BySector = defaultdict(list)
    rows: BySector = defaultdict(dict)
    for q, size in previous.kept_counts.items():
        for state, sector in enumerate(_SITE_SECTORS if size else ()):
            start = max((earlier.stop for earlier in rows[q + sector].values()), default=0)
            rows[q + sector][state] = slice(start, start + size)
            diagonals[q + sector].append(previous.energies[q][:size] + level * _get_charge(sector))
    energies = {}
    vectors = {}
    for q, slices in rows.items():
        matrix = np.diag(np.concatenate(diagonals[q]))
        for spin, elements in _ANNIHILATOR_ELEMENTS.items():
            for target, source, sign in elements:
                if target in slices and source in slices:
                    factor = hopping * sign * _get_parity(q - _SITE_SECTORS[source])
                    block = previous.site_operators[spin][q - _SITE_SECTORS[target]] * factor
                    matrix[slices[source], slices[target]] = block
                    matrix[slices[target], slices[source]] = block.T
        energies[q], vectors[q] = np.linalg.eigh(matrix)
    return energies, vectors, rows


def _count_kept_states(energies: BySector, target_count: int) -> BySector:
    """Truncate in the widest gap above `target_count` states, so that no multiplet is split."""
    ordered = np.sort(np.concatenate(list(energies.values())))
    cutoff = np.inf if target_count else -np.inf
    if 0 < target_count < len(ordered) - _TRUNCATION_WINDOW:
        gaps = np.diff(ordered[target_count : target_count + _TRUNCATION_WINDOW])
        index = target_count + np.argmax(gaps)
        cutoff = (ordered[index] + ordered[index + 1]) / 2
    return {q: int(np.searchsorted(values, cutoff)) for q, values in energies.items()}


def _add_site(previous: _Shell, level: float, hopping: float, target_count: int) -> _Shell:
    energies, vectors, rows = _diagonalise_shell(previous, level, hopping)
    kept = _count_kept_states(energies, target_count)
    impurity_operators = {}
    site_operators: dict[int, BySector] = {spin: {} for spin in _ANNIHILATOR_ELEMENTS}
    for q, slices in rows.items():
        if q - _UP in rows:
            target_slices = rows[q - _UP]
            product = np.zeros((2, len(vectors[q - _UP]), len(vectors[q])))
            for state in slices.keys() & target_slices.keys():
                parent = q - _SITE_SECTORS[state]
                row_count = previous.kept_counts[parent - _UP]
                column_count = previous.kept_counts[parent]
                block = previous.impurity_operators[parent][:, :row_count, :column_count]
                product[:, target_slices[state]] = block @ vectors[q][slices[state]]
            impurity_operators[q] = vectors[q - _UP].T @ product
        for spin, elements in _ANNIHILATOR_ELEMENTS.items():
            if kept[q] and kept.get(q - spin):
                block = np.zeros((kept[q - spin], kept[q]))
                for target, source, sign in elements:
                    if source in slices:
                        left = vectors[q - spin][rows[q - spin][target], : kept[q - spin]]
                        right = vectors[q][slices[source], : kept[q]]
                        block += sign * _get_parity(q - _SITE_SECTORS[source]) * (left.T @ right)
                site_operators[spin][q] = block
    return _Shell(energies, vectors, rows, kept, impurity_operators, site_operators)


def _collect_transitions(shell: _Shell, thermal: BySector, reduced: BySector) -> tuple[Real, Real]:
    """Return the energies of one shell's transitions, and their (3, n) weights in G, F and I."""
    energies = []
    weights = []
    for q, operators in shell.impurity_operators.items():
        m = shell.kept_counts[q - _UP]
        n = shell.kept_counts[q]
        weighted = operators * (thermal[q - _UP][:, None] + thermal[q])
        if m:
            weighted[:, :m, n:] += reduced[q - _UP] @ operators[:, :m, n:]
        if n:
            weighted[:, m:, :n] += operators[:, m:, :n] @ reduced[q]
        energies.append((shell.energies[q] - shell.energies[q - _UP][:, None]).ravel())
        weights.append((operators[:, None] * weighted).reshape(4, -1))
    g, f_left, f_right, i = np.concatenate(weights, axis=1)
    return np.concatenate(energies), np.array([g, (f_left + f_right) / 2, i])


def _trace_out_site(shell: _Shell, thermal: BySector, reduced: BySector) -> BySector:
    """Return the reduced density matrix of the previous shell's kept states."""
    traced: BySector = defaultdict(float)
    for q, slices in shell.rows.items():
        vectors = shell.vectors[q]
        weighted = vectors * thermal[q]
        if kept_count := shell.kept_counts[q]:
            weighted[:, :kept_count] = vectors[:, :kept_count] @ reduced[q]
        for state, rows in slices.items():
            traced[q - _SITE_SECTORS[state]] += weighted[rows] @ vectors[rows].T
    return traced


def _compute_binned_spectra(shells: list[_Shell], temperature: float, bin_count: int) -> Real:
    """Return the (3, 2 bin_count + 1) binned weights of G, F and I."""
    ground_energy = min(values[0] for values in shells[-1].energies.values())
    spectra = np.zeros((3, 2 * bin_count + 1))
    partition_function = 0.0
    reduced: BySector = {}
    for later_site_count, shell in enumerate(reversed(shells)):
        thermal = {}
        for q, values in shell.energies.items():
            thermal[q] = 4.0**later_site_count * np.exp((ground_energy - values) / temperature)
            thermal[q][: shell.kept_counts[q]] = 0
            partition_function += thermal[q].sum()
        energies, weights = _collect_transitions(shell, thermal, reduced)
        bins = np.rint(np.arcsinh(energies / temperature) / _BIN_WIDTH).astype(int)
        bins = np.clip(bins, -bin_count, bin_count) + bin_count
        spectra += [np.bincount(bins, row, 2 * bin_count + 1) for row in weights]
        reduced = _trace_out_site(shell, thermal, reduced)
    return spectra / partition_function


def make_broadening_kernel(
    grid: Grid, energies: Real, temperature: float, broadening: float
) -> Real:
    """Return (n_poles, n_nodes) peaks of unit weight and width `broadening` sqrt(w^2 + (2 T)^2)."""
    centres = np.arcsinh(energies.clip(grid.nodes[0], grid.nodes[-1]) / (2 * temperature))
    edges = np.arcsinh(grid.edges / (2 * temperature))
    distances = (edges[1:] + edges[:-1]) / 2 - centres[:, None]
    kernel = np.exp(-((distances / broadening) ** 2)) * np.diff(edges)
    return kernel / kernel.sum(1, keepdims=True)


def solve_impurity(
    model: LocalModel,
    level: float,
    chains: list[Chain],
    temperature: float,
    grid: Grid,
    broadening: float,
) -> tuple[float, Real]:
    """Return Sigma at infinity, and the (n_nodes,) weights of its spectrum on `grid`.

    Parameters
    ----------
    model : LocalModel
    level : float
        The orbital's energy, minus mu.
    chains : list of (levels, hoppings)
        The result is their average. A chain of up to three sites is diagonalised exactly.
    temperature : float
    grid : Grid
    broadening : float
        See `make_broadening_kernel`.
    """
    bin_count = int(np.arcsinh(grid.nodes[-1] / temperature) / _BIN_WIDTH)
    spectra = np.zeros((3, 2 * bin_count + 1))
    for levels, hoppings in chains:
        shells = [_make_first_shell(model, level)]
        for site, (energy, hopping) in enumerate(zip(levels, hoppings, strict=True), 1):
            target_count = _KEPT_STATE_COUNT if site < len(levels) else 0
            shells.append(_add_site(shells[-1], energy, hopping, target_count))
        spectra += _compute_binned_spectra(shells[1:], temperature, bin_count) / len(chains)

    energies = temperature * np.sinh(_BIN_WIDTH * np.arange(-bin_count, bin_count + 1))
    kernel = make_broadening_kernel(grid, energies, temperature, broadening)
    g, f, i = grid.evaluate_on_edges(spectra @ kernel)
    g.imag = np.minimum(g.imag, -1e-14)
    numerator = i * g - f * f
    weights = grid.compute_quotient_weights(g, (numerator[1:] + numerator[:-1]) / 2)
    hartree = spectra[1].sum()
    return float(hartree), weights * (spectra[2].sum() - hartree**2) / weights.sum()
