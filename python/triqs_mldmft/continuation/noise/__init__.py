"""The noise in Matsubara data: which frequencies are usable, and the error at each."""

from .causal_fit import fit_causal_function, reduce_to_nodes
from .level import NoiseEstimate, estimate_noise
from .window import MIN_FREQUENCIES, MIN_FREQUENCIES_FOR_NOISE, estimate_roughness

__all__ = [
    "MIN_FREQUENCIES",
    "MIN_FREQUENCIES_FOR_NOISE",
    "NoiseEstimate",
    "estimate_noise",
    "estimate_roughness",
    "fit_causal_function",
    "reduce_to_nodes",
]
