"""The default method: the shipped network proposes spectra, and each is fitted to the data."""

import numpy as np
from numpy.random import Generator

from ..util import storage
from . import features, rational
from .correction import Proposal, correct_zero_frequency, fit_proposal
from .estimate import Estimate
from .grid import refine_weights
from .network import Network
from .observation import Observation

#: The keys, in a model file, of the networks for a self-energy and for a Green's function.
NETWORK_KEYS = ("parameters", "green_parameters")
#: The size of the ensemble behind the band.
SAMPLE_COUNT = 16


@storage.make_cached_loader("continuation")
def _load_networks(tree: storage.Tree) -> dict[str, Network]:
    storage.check_recipe(tree["recipe"], features.RECIPE)
    return {key: Network.from_stored(tree[key]) for key in NETWORK_KEYS if key in tree}


def load_network(path: storage.PathLike | None, *, is_green: bool = False) -> Network:
    """Return a network of the model file `path`; the shipped one if `path` is None or lacks it."""
    key = NETWORK_KEYS[is_green]
    return _load_networks(path).get(key) or _load_networks(None)[key]


def _apply_network(observation: Observation, network: Network, rng: Generator) -> Proposal:
    first_fit = observation.first_fit
    constants, weights = network.propose_spectra(first_fit, SAMPLE_COUNT, rng)
    estimate = Estimate.from_reduced(observation, constants, refine_weights(weights))
    estimate = correct_zero_frequency(estimate, rng)
    return Proposal(estimate, observation.moments, np.abs(first_fit.spectra[0] - weights[0]).sum())


def _interpolate_exact_data(observation: Observation, rng: Generator) -> Estimate | None:
    spectra = rational.interpolate_spectra(observation, SAMPLE_COUNT, rng)
    if spectra is None:
        return None
    estimate = Estimate.from_reduced(observation, *spectra)
    moments = observation.moments
    return estimate.with_exact_moments(None if moments.constant_error else moments.constant, None)


def propose_spectra(observation: Observation, network: Network, rng: Generator) -> Proposal:
    """Return the spectra of `network`, or the interpolation of exact data, without a final fit."""
    if estimate := _interpolate_exact_data(observation, rng):
        return Proposal(estimate, observation.moments)
    return _apply_network(observation, network, rng)


def continue_orbital(observation: Observation, network: Network, rng: Generator) -> Estimate:
    """Return the spectra of `network` after their fit, or the interpolation of exact data."""
    estimate = _interpolate_exact_data(observation, rng)
    if estimate is not None:
        return estimate
    proposal = _apply_network(observation, network, rng)
    return fit_proposal(proposal, observation.cleaned.bias_factor, rng)
