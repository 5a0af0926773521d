"""The discrete models of one problem, with any number of bath sites on each orbital.

A channel is an orbital: the groups of both spins, whose baths are always enlarged together, since
one spin at a time would act as a magnetic field. At level k, a group has k sites for each flavour.
A matrix-valued bath also has fractional levels, which add one site at a time.
"""

from functools import cache, cached_property
from math import ceil

import numpy as np

from ...bath.matrix import make_fit_problem
from ...errors import InputError
from ...numerics.causal import fit_causal_poles
from ...numerics.matsubara import get_quadrature
from ...poles import Poles
from ...problem import ImpurityProblem
from ...util.arrays import Complex, Real
from .decomposition import Decomposition
from .engine.model import AndersonModel, Group, Structure, get_structure, make_anderson_model
from .engine.symmetry import find_spin_pairings
from .groups import find_groups, index_flavours, join_groups, perturb_groups

#: The level of each channel.
Levels = tuple[float, ...]
#: By (group index, site count): the Weiss field's level and discrete bath.
Baths = dict[tuple[int, int], Poles]

#: A fit that leaves less than this relative squared distance holds the whole bath.
_EXACT_COST = 1e-18
#: So does one that leaves less than this, if more sites do not halve it.
_MAX_ROUNDING_COST = 1e-10
#: A scalar fit with four sites that leaves more than this is checked for negative weight.
_SUSPICIOUS_COST = 1e-3
#: Groups that differ by less than this fraction start their fits from each other's.
_SHARED_MINIMUM_THRESHOLD = 1e-2
#: The lowest frequencies are all nodes: their ratios are too large to interpolate between them.
_DENSE_NODE_COUNT = 5
#: Beyond this multiple of U, the bath hardly affects Sigma (tests/benchmarks/solver_search.py).
_DISTANCE_CUTOFF = 3
#: The basis may rotate in a loop, and with it the interaction, by this much between reused terms.
_MAX_INTERACTION_CHANGE = 1e-3


class Discretisation:
    """Bath fits, models and error norms for `decomposition`.

    Parameters
    ----------
    decomposition : Decomposition
    guesses : dict
        Fits of a nearby problem. They prevent limit cycles between local minima in a loop.
    precision : float
        The accuracy to which `nodes` have to determine Sigma.
    """

    def __init__(self, decomposition: Decomposition, guesses: Baths, precision: float) -> None:
        self.decomposition = decomposition
        self.problem = problem = decomposition.problem
        self.baths: Baths = {}
        #: See `ErrorNorm.compute_noise_amplification`. The first diagonalisation sets it.
        self.noise_amplification: float | None = None
        self._weighted_values: dict[tuple[int, float], Complex] = {}
        self._guesses = dict(guesses)
        self.count_sites = cache(self._count_sites)
        self._precision = precision
        self._rule = get_quadrature(len(problem.iw))
        self._unit = np.pi / problem.beta
        fields = decomposition.weiss_iw
        #: The first group with the same Weiss field as each.
        self.representatives = [
            next(index for index, other in enumerate(fields) if other is field) for field in fields
        ]
        self._values = {
            index: self._rule.reduce(fields[index]) / self._unit
            for index in sorted({*self.representatives})
        }
        self._fit_problems = {
            index: make_fit_problem(self._rule, values, self._unit, weiss=True)
            for index, values in self._values.items()
        }
        for index, fit_problem in self._fit_problems.items():
            is_scalar = fields[index].shape[1] == 1
            if decomposition.has_bath[index] and (
                not is_scalar or fit_problem.compute_cost(4) > _SUSPICIOUS_COST
            ):
                for diagonal in fields[index].diagonal(axis1=1, axis2=2).T:
                    _check_causality(problem, diagonal)
        self.channels = _find_channels(decomposition)

    def _count_sites(self, group: int, level: float) -> int:
        """Return the number of sites of `group` at `level`, or fewer if those hold its bath."""
        size = len(self.decomposition.groups[group])
        count = ceil(level * size - 1e-9)
        # Rounding up to whole levels saves the fits in between, unless the bath is discrete.
        for whole_count in (*range(0, count, size), count):
            if self._holds_bath(group, whole_count):
                smaller_counts = range(max(whole_count - size + 1, 0), whole_count + 1)
                return next(other for other in smaller_counts if self._holds_bath(group, other))
        return count

    def count_modes(self, levels: Levels) -> int:
        """Return the number of spin-orbitals of impurity and bath at `levels`."""
        pairs = zip(self.channels, levels, strict=True)
        site_count = sum(
            self.count_sites(group, level) for groups, level in pairs for group in groups
        )
        return len(self.decomposition.hoppings) + site_count

    def _holds_bath(self, group: int, site_count: int) -> bool:
        """Return whether `site_count` sites leave only rounding errors of the Weiss field."""
        if not self.decomposition.has_bath[group]:
            return True
        compute_cost = self._fit_problems[self.representatives[group]].compute_cost
        cost = compute_cost(site_count)
        if cost >= _MAX_ROUNDING_COST:
            return False
        next_count = site_count + len(self.decomposition.groups[group])
        return (
            cost < (self._precision / 10) ** 2 + _EXACT_COST or compute_cost(next_count) > cost / 2
        )

    def is_exact(self, channel: int, level: float) -> bool:
        """Return whether `level` holds the whole bath of `channel`."""
        groups = self.channels[channel]
        return all(self._holds_bath(group, self.count_sites(group, level)) for group in groups)

    def get_bath(self, group: int, level: float) -> Poles:
        """Return the fit of one group's Weiss field at `level`."""
        group = self.representatives[group]
        key = group, self.count_sites(group, level)
        if key not in self.baths:
            guess = self._guesses.get(key)
            values = self._values[group]
            for other, other_values in self._values.items():
                # Nearly equal spins must share a minimum, or the fit would act as a magnetic field.
                if other < group and other_values.shape == values.shape:
                    difference = np.abs(values - other_values).max()
                    if difference < _SHARED_MINIMUM_THRESHOLD * np.abs(values.imag).max():
                        guess = self.get_bath(other, level)
            self.baths[key] = self._fit_problems[group].find_bath(key[1], guess)
        return self.baths[key]

    def list_baths(self, levels: Levels) -> list[Poles]:
        """Return the fit of each group."""
        by_group = {
            group: level
            for groups, level in zip(self.channels, levels, strict=True)
            for group in groups
        }
        return [self.get_bath(group, by_group[group]) for group in sorted(by_group)]

    def make_weiss_poles(self, levels: Levels) -> Poles:
        """Return the (N, N) Weiss field of the model at `levels`."""
        weiss = join_groups(self.list_baths(levels), self.decomposition.groups)
        return Poles(weiss.constant + self.decomposition.hoppings, weiss.energies, weiss.amplitudes)

    def make_model(self, levels: Levels, *, is_perturbed: bool = False) -> AndersonModel:
        """Return the model at `levels`, with or without the decomposition's perturbation."""
        decomposition = self.decomposition
        weiss = self.make_weiss_poles(levels)
        if is_perturbed:
            weiss = self._add_perturbation(weiss)
        interaction = decomposition.atom, decomposition.strength
        return make_anderson_model(*interaction, weiss, decomposition.observables)

    def _add_perturbation(self, weiss: Poles) -> Poles:
        assert self.decomposition.perturbation is not None
        change = self._rule.reduce(self.decomposition.perturbation)
        y = self._rule.nodes * self._unit
        width = max(np.abs(values[0].imag).max() for values in self._values.values()) * self._unit
        root_weights = np.sqrt(self._rule.weights * self._rule.nodes) / (y + 2 * width) ** 2
        return perturb_groups(weiss, y, change, root_weights)

    def compute_difference(self, channel: int, first_level: float, second_level: float) -> Complex:
        r"""Return the weighted difference between two fits of `channel`, as one vector.

        Its norm, :math:`(\sum_n |\Delta_1 - \Delta_2|^2 / \omega_n^2)^{1/2}`, is what ED's error
        follows best, up to frequencies of a few U. The groups of the channel are averaged.
        """
        groups = self.channels[channel]
        differences = [
            self._evaluate_bath(group, first_level) - self._evaluate_bath(group, second_level)
            for group in groups
        ]
        return np.concatenate(differences) / len(groups) ** 0.5

    def _evaluate_bath(self, group: int, level: float) -> Complex:
        key = self.representatives[group], level
        if key not in self._weighted_values:
            y = self._rule.nodes * self._unit
            weights = np.sqrt(self._rule.weights * self._rule.nodes) / y
            cutoff = _DISTANCE_CUTOFF * (self.decomposition.strength + self._unit)
            weights /= np.hypot(1, y / cutoff)
            values = self.get_bath(group, level)(1j * y)
            self._weighted_values[key] = (values * weights[:, None, None]).ravel()
        return self._weighted_values[key]

    def compute_distance(self, channel: int, first_level: float, second_level: float) -> float:
        """Return the norm of `compute_difference`."""
        return float(np.linalg.norm(self.compute_difference(channel, first_level, second_level)))

    @cached_property
    def reference_weiss(self) -> Poles:
        """A fit that stands for the true Weiss field between and beyond the mesh points."""
        sizes = [len(self.decomposition.groups[groups[0]]) for groups in self.channels]
        return self.make_weiss_poles(tuple(5 if size == 1 else 3 for size in sizes))

    @cached_property
    def nodes(self) -> Real:
        """Matsubara frequencies that determine Sigma up to its 1/z tail."""
        return choose_nodes(
            self.reference_weiss, self.decomposition.strength, self.problem.beta, self._precision
        )

    @cached_property
    def inverse_g0(self) -> Complex:
        """The (n_nodes, N, N) inverse of G0 at the nodes."""
        z = 1j * self.nodes
        return z[:, None, None] * np.eye(len(self.decomposition.hoppings)) - self.reference_weiss(z)

    @cached_property
    def symmetries(self) -> list[int]:
        """The indices of those permutations of `base_structure` that hold at all levels."""
        labels = np.array(self.representatives)[index_flavours(self.decomposition.groups)]
        permutations = self.base_structure.permutations
        return np.flatnonzero((labels[permutations] == labels).all(axis=1)).tolist()

    @cached_property
    def channel_symmetries(self) -> dict[tuple[int, ...], int]:
        """The permutations of the channels, each with one of `symmetries` that causes it."""
        groups = self.decomposition.groups
        flavours = [
            [flavour for group in channel for flavour in groups[group]] for channel in self.channels
        ]
        channels = index_flavours(flavours)
        result: dict[tuple[int, ...], int] = {}
        for index in self.symmetries:
            images = channels[self.base_structure.permutations[index]]
            if all(len(set(images[members])) == 1 for members in flavours):
                result.setdefault(tuple(int(images[members[0]]) for members in flavours), index)
        return result

    @cached_property
    def base_structure(self) -> Structure:
        """The structure of a small model that has no more symmetry than the larger ones."""
        return get_structure(self.make_model((1,) * len(self.channels)))

    def is_compatible(self, other: "Discretisation") -> bool:
        """Return whether diagonalisations of `other` can be added to those of this problem."""
        first = self.decomposition
        second = other.decomposition
        operators = [
            part.observables.operators if part.observables else () for part in (first, second)
        ]
        return (
            self.channels == other.channels
            and len(self.problem.iw) == len(other.problem.iw)
            and first.groups == second.groups
            and abs(first.strength - second.strength) <= _MAX_INTERACTION_CHANGE * first.strength
            and self.base_structure.groups == other.base_structure.groups
            and self.representatives == other.representatives
            and self.channel_symmetries.keys() == other.channel_symmetries.keys()
            and np.array_equal(self.nodes, other.nodes)
            and np.allclose(first.atom.tensor, second.atom.tensor, 0, _MAX_INTERACTION_CHANGE)
            and len(operators[0]) == len(operators[1])
            and not any((left != right).nnz for left, right in zip(*operators, strict=True))
        )


def choose_nodes(weiss: Poles, strength: float, beta: float, precision: float) -> Real:
    """Return Matsubara frequencies dense enough to interpolate Sigma to `precision`."""
    unit = np.pi / beta
    parts = (weiss.constant, weiss.energies, weiss.amplitudes)
    extent = strength + sum(np.abs(part).max(initial=0) for part in parts)
    span = np.log(60 * (1 + extent / unit))
    # A fixed ratio keeps the nodes, and so the result, from moving with the model's parameters.
    spacing = np.pi**2 / (-2 * np.log(precision))
    indices = np.floor(np.exp(np.arange(int(span / spacing) + 2) * spacing) / 2)
    return unit * (2 * np.union1d(indices, np.arange(_DENSE_NODE_COUNT)) + 1)


def _find_channels(decomposition: Decomposition) -> list[Group]:
    """Return the indices of the groups of each channel."""
    group_count = len(decomposition.groups)
    indices = index_flavours(decomposition.groups)
    pairings = find_spin_pairings(decomposition.atom)
    if pairings:
        levels = np.empty(len(indices), complex)
        for group, field in zip(decomposition.groups, decomposition.weiss_iw, strict=True):
            levels[list(group)] = field[0].diagonal()
        # Where the interaction does not tell spin from orbital, the Weiss fields do.
        best = [pairing.flip for pairing in pairings if pairing.rank == pairings[0].rank]
        partners = min(best, key=lambda flip: np.abs(levels[list(flip)] - levels).sum())
    else:  # Without spin symmetry, the partner is the flavour that repels most.
        repulsions = np.abs(np.einsum("abab->ab", decomposition.atom.tensor))
        strongest = repulsions.argmax(axis=1).tolist()
        partners = tuple(
            other if strongest[other] == flavour else flavour
            for flavour, other in enumerate(strongest)
        )
    is_paired = np.zeros((group_count, group_count), bool)
    for flavour, partner in enumerate(partners):
        is_paired[indices[flavour], indices[partner]] = True
    return find_groups(is_paired)


def _check_causality(problem: ImpurityProblem, weiss_iw: Complex) -> None:
    """Refuse a Weiss field that is acausal by more than its noise: a fit would hide that."""
    misfit = (weiss_iw - fit_causal_poles(weiss_iw, problem.beta)(problem.iw)[:, 0, 0])[:40]
    change = np.abs(misfit / (problem.iw - weiss_iw)[:40]).max()
    if (
        len(misfit) > 10
        and change > 0.1
        and np.abs(misfit).max() > 20 * np.median(np.abs(np.diff(misfit)))
    ):
        raise InputError(
            "The hybridisation has negative spectral weight: the nearest causal one changes G0 by "
            f"{change:.0%}. Check the self-consistency condition, and that mixing factors lie "
            "between 0 and 1."
        )
