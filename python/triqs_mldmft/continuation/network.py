"""The convolutional variational autoencoder. One definition serves NumPy and, in training, Keras.

Three strided convolutions and dense layers encode the channels as a Gaussian in a latent
space. The decoder mirrors them, also receives the encoder's finer levels, and ends in one dense
layer: a logit for the weight at each real frequency, and corrections to the first fit's moments.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from ..ml.dense import apply_dense, apply_silu
from ..util.arrays import Real
from .features import CHANNEL_PARITY, Features
from .grid import COARSE_NODE_COUNT

Tensor = Any
#: ``apply_layer(name, x)`` applies one of `LAYERS`, with its activation, in either library.
ApplyLayer = Callable[[str, Tensor], Tensor]
LATENT_SIZE = 64


@dataclass(frozen=True)
class LayerSpecification:
    """A dense layer or, if it has a `kernel_size`, a convolution that pads its input with zeros.

    `file_key` belongs to the file format and never changes. The initial weights have the standard
    deviation `initial_gain` / sqrt(number of inputs).
    """

    file_key: str
    width: int
    kernel_size: int = 0
    stride: int = 1
    has_activation: bool = True
    initial_gain: float = 1.4


LAYERS = {
    "encoder_fine": LayerSpecification("encode1", 48, 8, 4),
    "encoder_middle": LayerSpecification("encode2", 64, 4, 2),
    "encoder_coarse": LayerSpecification("encode3", 64, 4, 2),
    "encoder_dense": LayerSpecification("gather", 384),
    "hidden1": LayerSpecification("think1", 384),
    "hidden2": LayerSpecification("think2", 384, has_activation=False, initial_gain=0.3),
    "latent": LayerSpecification("latent", 2 * LATENT_SIZE, has_activation=False, initial_gain=0.7),
    "decoder_dense": LayerSpecification("expand", 320),
    "decoder_coarse": LayerSpecification("spread", COARSE_NODE_COUNT // 8 * 32),
    "decoder_middle": LayerSpecification("decode2", 48, 3),
    "decoder_fine": LayerSpecification("decode1", 24, 3),
    "output": LayerSpecification(
        "output", COARSE_NODE_COUNT + 2, has_activation=False, initial_gain=0.1
    ),
}


def _flatten_positions(ops: Any, x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[1] * x.shape[2]))


def encode_channels(
    ops: Any, apply_layer: ApplyLayer, channels: Tensor
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the latent mean and log deviation, and the decoder's skip connections.

    `ops` is ``numpy`` or ``keras.ops``, and `channels` is (n, n_nodes, 16).
    """
    fine = apply_layer("encoder_fine", channels)
    middle = apply_layer("encoder_middle", fine)
    coarse = apply_layer("encoder_coarse", middle)
    hidden = apply_layer("encoder_dense", _flatten_positions(ops, coarse))
    hidden = hidden + apply_layer("hidden2", apply_layer("hidden1", hidden))
    latent = apply_layer("latent", hidden)
    log_deviation = 3 * ops.tanh(latent[:, LATENT_SIZE:] / 3) - 2
    return latent[:, :LATENT_SIZE], log_deviation, [middle, fine]


def decode_latent(
    ops: Any, apply_layer: ApplyLayer, latent: Tensor, skips: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (n, n_nodes) logits of the weights, and the moments' (n,) shift and factor."""
    hidden = apply_layer("decoder_dense", latent)
    x = apply_layer("decoder_coarse", hidden)
    for name, skip in zip(("decoder_middle", "decoder_fine"), skips, strict=True):
        length = skip.shape[1]
        x = ops.reshape(x, (-1, length, x.shape[1] // length))
        x = _flatten_positions(ops, apply_layer(name, ops.concatenate([x, skip], axis=-1)))
    output = apply_layer("output", ops.concatenate([x, hidden], axis=-1))
    padded = ops.concatenate([output[:, :1], output[:, :-2], output[:, -3:-2]], axis=-1)
    logits = 0.5 * padded[:, :-2] + padded[:, 1:-1] + 0.5 * padded[:, 2:]
    return logits, 0.03 * output[:, -2], ops.exp(0.06 * output[:, -1])


@dataclass(frozen=True, eq=False)
class Network:
    """A trained autoencoder: for each of its layers, a two-dimensional "kernel" and a "bias"."""

    layers: Mapping[str, Mapping[str, Real]]

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Real]) -> "Network":
        """Return the network of the flat dict of arrays that a model file holds."""
        layers = {}
        for name, layer in LAYERS.items():
            keys = {"kernel": layer.file_key, "bias": f"{layer.file_key}_bias"}
            layers[name] = {part: arrays[key].astype(np.float32) for part, key in keys.items()}
        return cls(layers)

    def to_stored(self) -> dict[str, Real]:
        """Invert `from_stored`, in half precision."""
        arrays = {}
        for name, weights in self.layers.items():
            key = LAYERS[name].file_key
            arrays[key] = weights["kernel"].astype(np.float16)
            arrays[f"{key}_bias"] = weights["bias"].astype(np.float16)
        return arrays

    def apply_layer(self, name: str, x: Real) -> Real:
        """Apply the layer `name`. A convolution is a dense layer on each window of `x`."""
        layer = LAYERS[name]
        if layer.kernel_size:
            margin = (layer.kernel_size - layer.stride) // 2
            padded = np.pad(x, ((0, 0), (margin, margin), (0, 0)))
            windows = np.arange(0, x.shape[1], layer.stride)[:, None] + np.arange(layer.kernel_size)
            x = padded[:, windows].reshape(len(x), len(windows), -1)
        x = apply_dense(self.layers[name], x)
        return apply_silu(x) if layer.has_activation else x

    def propose_spectra(
        self, features: Features, sample_count: int, rng: Generator
    ) -> tuple[Real, Real]:
        """Return (1 + `sample_count`,) constants and weights of S on the coarse grid.

        Row 0 is the point estimate, and the others are random samples. The cases of `features`
        must share one reduced form. Each is also evaluated in its mirror image, which is an exact
        symmetry of the problem, and the point estimate is the geometric mean of the outputs.
        """
        channels = np.concatenate([features.channels, features.channels[:, ::-1] * CHANNEL_PARITY])
        mean, log_deviation, skips = encode_channels(np, self.apply_layer, channels)
        count = len(channels)
        rows = np.r_[:count, np.arange(sample_count) % count]
        latent = mean[rows]
        noise = rng.normal(size=(sample_count, LATENT_SIZE))
        latent[count:] += np.exp(log_deviation[rows[count:]]) * noise
        outputs = decode_latent(np, self.apply_layer, latent, [skip[rows] for skip in skips])
        logits, shifts, factors = (output.astype(float) for output in outputs)
        is_mirrored = rows >= count // 2
        logits[is_mirrored] = logits[is_mirrored, ::-1]
        shifts[is_mirrored] *= -1
        cases = rows % (count // 2)
        constants = features.constant[cases] + shifts
        totals = features.weight[cases] * factors
        estimate = softmax(logits[:count].mean(0)) * totals[:count].mean()
        samples = softmax(logits[count:], axis=-1) * totals[count:, None]
        return np.r_[constants[:count].mean(), constants[count:]], np.vstack([estimate, samples])
