"""Training of the autoencoder with Keras, for the shipped model and the self-consistent method."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from ...errors import import_required
from ..features import CHANNEL_PARITY
from ..grid import COARSE_GRID, COARSE_NODE_COUNT
from ..network import LATENT_SIZE, LAYERS, Network, Tensor, decode_latent, encode_channels
from .examples import LOSS_POINTS, Examples

logger = logging.getLogger(__name__)
keras = import_required("keras", "Training a continuation network")
ops = keras.ops

#: The weights of the terms of the loss. No benchmark varies them.
_SPECTRUM_WEIGHT = 0.65
_SELF_ENERGY_WEIGHT = 0.25
_LOW_ENERGY_WEIGHT = 0.25
_ENSEMBLE_WEIGHT = 0.6
_LOGARITHM_WEIGHT = 0.03
_DIVERGENCE_WEIGHT = 3e-4
#: The L1 errors of A(w) that count as much as a factor e in the scattering rate, and in 1 / Z.
_SCATTERING_RATE_UNIT = 0.02
_MASS_UNIT = 0.15
#: The same for an L1 error of 1 in the spectrum of Sigma, after smoothing over this energy.
_SELF_ENERGY_UNIT = 0.4
_SMOOTHING_WIDTH = 0.04
#: Latent samples are drawn for one example in this many.
_SAMPLING_INTERVAL = 3
_STEPS_PER_EPOCH = 500


def _make_layer(name: str, rng: Generator) -> Any:
    layer = LAYERS[name]
    initializer = keras.initializers.VarianceScaling(
        layer.initial_gain**2, distribution="untruncated_normal", seed=int(rng.integers(2**31))
    )
    options = {
        "activation": "silu" if layer.has_activation else None,
        "kernel_initializer": initializer,
    }
    if layer.kernel_size:
        return keras.layers.Conv1D(layer.width, layer.kernel_size, layer.stride, "same", **options)
    return keras.layers.Dense(layer.width, **options)


def _compute_bethe_weights(real: Tensor, imag: Tensor, scalars: Tensor) -> Tensor:
    """Return the Bethe lattice's spectral weight in each cell, from S at `LOSS_POINTS`."""
    coupling, level, width = ops.split(scalars[:, 2:5], 3, axis=1)
    x = (LOSS_POINTS.real.astype(np.float32) - level - coupling * real) / width
    y = (LOSS_POINTS.imag.astype(np.float32) - coupling * imag) / width
    # In elliptic coordinates x + iy = cosh(u + iv), the density is 2 exp(-u) sin(v) / (pi width).
    cosh = (ops.sqrt((x + 1) ** 2 + y * y) + ops.sqrt((x - 1) ** 2 + y * y)) / 2
    sine = ops.sqrt(ops.maximum(1 - (x / cosh) ** 2, 0) + 1e-7)
    sinh = ops.sqrt(ops.maximum(cosh * cosh - 1, 0) + 1e-7)
    return sine / (cosh + sinh) / width * (2 / np.pi * COARSE_GRID.widths).astype(np.float32)


def _compute_low_energy_values(weights: Tensor, scalars: Tensor, is_green: bool) -> Tensor:
    """Return the logarithms of the spectrum at w = 0 and of 1 / Z, in their units of the loss."""
    w = COARSE_GRID.nodes.astype(np.float32)
    widths = COARSE_GRID.widths.astype(np.float32)
    coupling = scalars[:, 2]
    y = ops.maximum(scalars[:, 5:6], 0.01)  # pi T, where the grid resolves it
    window = ops.exp(-((3 * w / y) ** 2))
    density = coupling * ops.sum(weights * window, 1) / ops.sum(widths * window, 1)
    values = [_SCATTERING_RATE_UNIT * ops.log((density + 1e-4) / (density + 10))]
    if not is_green:
        kernels = [(w - x) / ((w - x) ** 2 + (0.2 * y) ** 2) for x in (y / 2, -y / 2)]
        mass = coupling * ops.sum(weights * (kernels[0] - kernels[1]) / y, 1)
        values.append(_MASS_UNIT * ops.log(2 + ops.clip(mass, -1, 100)))
    return ops.stack(values, axis=1)


def _compute_distances(first: Tensor, second: Tensor) -> Tensor:
    return ops.sum(ops.abs(first - second), axis=1)


def _compute_log_distance(first: Tensor, second: Tensor) -> Tensor:
    return ops.mean(ops.abs(ops.log(first / second)))


def _mirror_examples(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace the examples that ``batch["is_mirrored"]`` marks by their particle-hole images."""
    parities = {
        "channels": CHANNEL_PARITY,
        "truth": [-1, 1],
        "weights": 1,
        "scalars": [-1, 1, 1, -1, 1, 1],
    }
    mirrored = {"noise": batch["noise"]}
    for name, parity in parities.items():
        values = ops.cast(batch[name], "float32")
        image = (values if name == "scalars" else ops.flip(values, 1)) * np.asarray(
            parity, np.float32
        )
        mask = ops.reshape(batch["is_mirrored"], (-1,) + (1,) * (len(values.shape) - 1))
        mirrored[name] = ops.where(mask, image, values)
    return mirrored


class TrainableNetwork(keras.Model):  # type: ignore[name-defined]
    """The autoencoder as a Keras model, which maps a batch of examples to its loss.

    For the latent mean, the loss is the L1 error of the spectral function, plus the errors of the
    scattering rate, of Z and of Im Sigma. For two latent samples it is the ranked probability
    score of the same quantities, which is least when their spread is calibrated. Small terms for
    the logarithm of the spectrum and the Kullback-Leibler divergence are added.

    Parameters
    ----------
    rng : Generator
        For the initial weights.
    batch_size : int
    is_green : bool
        Whether the function is G. Otherwise the spectral function is that of a Bethe lattice.
    """

    def __init__(self, rng: Generator, batch_size: int, *, is_green: bool = False) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.is_green = is_green
        self.sampled_count = max(2, batch_size // _SAMPLING_INTERVAL)
        self.named_layers = {name: _make_layer(name, rng) for name in LAYERS}
        kernel = COARSE_GRID.compute_kernel(LOSS_POINTS).T
        self.kernel = np.hstack([kernel.real, kernel.imag]).astype(np.float32)
        distances = (COARSE_GRID.nodes[:, None] - COARSE_GRID.nodes) / _SMOOTHING_WIDTH
        smoothing = np.exp(-(distances**2) / 2) * COARSE_GRID.widths
        self.smoothing = (smoothing / smoothing.sum(1, keepdims=True)).astype(np.float32)
        channels = ops.zeros((1, COARSE_NODE_COUNT, len(CHANNEL_PARITY)))
        mean, _, skips = encode_channels(ops, self.apply_layer, channels)
        decode_latent(ops, self.apply_layer, mean, skips)  # creates the weights
        self.built = True

    def apply_layer(self, name: str, x: Tensor) -> Tensor:
        """Apply the layer `name` to `x`."""
        return self.named_layers[name](x)

    def _compute_observables(
        self, real: Tensor, imag: Tensor, weights: Tensor, scalars: Tensor
    ) -> list[Tensor]:
        low_energy = _compute_low_energy_values(weights, scalars, self.is_green)
        spectrum = -imag * (COARSE_GRID.widths / np.pi).astype(np.float32)
        if self.is_green:
            return [low_energy, spectrum]
        smoothed = _SELF_ENERGY_UNIT * ops.matmul(spectrum, self.smoothing)
        return [low_energy, _compute_bethe_weights(real, imag, scalars), smoothed]

    def call(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the loss of a batch from `_draw_batches`."""
        n = self.batch_size
        m = self.sampled_count
        batch = _mirror_examples(batch)

        def repeat_sampled(x: Tensor) -> Tensor:
            return ops.concatenate([x, x[:m], x[:m]], 0)

        mean, log_deviation, skips = encode_channels(ops, self.apply_layer, batch["channels"])
        noise = ops.exp(ops.tile(log_deviation[:m], (2, 1))) * batch["noise"][: 2 * m]
        latent = ops.concatenate([mean, ops.tile(mean[:m], (2, 1)) + noise], 0)
        skips = [repeat_sampled(skip) for skip in skips]
        logits, shift, factor = decode_latent(ops, self.apply_layer, latent, skips)
        scalars = repeat_sampled(batch["scalars"])
        weights = ops.softmax(logits) * (scalars[:, 1] * factor)[:, None]
        real, imag = ops.split(ops.matmul(weights, self.kernel), 2, axis=1)
        real += (scalars[:, 0] + shift)[:, None]
        true_real, true_imag = ops.unstack(batch["truth"], 2, axis=-1)
        predicted = self._compute_observables(real, imag, weights, scalars)
        expected = self._compute_observables(
            true_real, true_imag, batch["weights"], batch["scalars"]
        )

        floor = (1e-4 * COARSE_GRID.widths + 1e-7).astype(np.float32)
        logarithms = _compute_log_distance(imag[:n], true_imag)
        logarithms += 0.5 * _compute_log_distance(weights[:n] + floor, batch["weights"] + floor)
        divergence = ops.mean((mean**2 + ops.exp(2 * log_deviation)) / 2 - log_deviation)
        loss = _LOGARITHM_WEIGHT * logarithms + _DIVERGENCE_WEIGHT * divergence
        terms = (_LOW_ENERGY_WEIGHT, 0.02), (_SPECTRUM_WEIGHT, 0.05), (_SELF_ENERGY_WEIGHT, 0.05)
        for values, truth, (weight, offset) in zip(predicted, expected, terms, strict=False):
            errors = _compute_distances(values, repeat_sampled(truth))
            spread = _compute_distances(values[n : n + m], values[n + m :])
            # The square root reduces the gradient contribution of outliers.
            loss += weight * ops.mean(ops.sqrt(errors[:n] + offset))
            loss += _ENSEMBLE_WEIGHT * weight * (ops.mean(errors[n:]) - ops.mean(spread) / 2)
        return loss

    def compute_loss(self, x: Any, y: Any, y_pred: Tensor, sample_weight: Any = None) -> Tensor:
        """Return the output of `call`, which is the loss."""
        return y_pred

    def import_network(self, network: Network) -> None:
        """Set the weights to those of `network`."""
        for name, layer in self.named_layers.items():
            weights = network.layers[name]
            layer.set_weights([weights["kernel"].reshape(layer.kernel.shape), weights["bias"]])

    def export_network(self) -> Network:
        """Return the current weights, for evaluation with NumPy."""
        layers = {}
        for name, layer in self.named_layers.items():
            kernel, bias = layer.get_weights()
            layers[name] = {"kernel": kernel.reshape(-1, len(bias)), "bias": bias}
        return Network(layers)


def _draw_batches(examples: Examples, batch_size: int, rng: Generator) -> Iterator[tuple[Examples]]:
    """Yield random batches, with the random numbers that `TrainableNetwork.call` needs."""
    while True:
        rows = rng.integers(len(examples["weights"]), size=batch_size)
        batch = {name: values.take(rows, axis=0) for name, values in examples.items()}
        batch["is_mirrored"] = np.arange(batch_size) % 2 == 0
        batch["noise"] = rng.standard_normal((batch_size, LATENT_SIZE), np.float32)
        yield (batch,)


def train_network(
    model: TrainableNetwork,
    examples: Examples,
    step_count: int,
    rng: Generator,
    *,
    learning_rate: float = 1.5e-3,
) -> Network:
    """Train `model` for `step_count` steps, with a rate that warms up and then decays to zero."""
    warmup_count = step_count // 30 + 1
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, step_count - warmup_count, warmup_target=learning_rate, warmup_steps=warmup_count
    )
    optimizer = keras.optimizers.AdamW(schedule, 0.05, beta_2=0.99, global_clipnorm=1.0)
    model.compile(optimizer, jit_compile=False)
    epoch_count = max(1, step_count // _STEPS_PER_EPOCH)
    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logger.info(
            "epoch %d of %d: loss %.4f", epoch + 1, epoch_count, logs["loss"]
        )
    )
    model.fit(
        _draw_batches(examples, model.batch_size, rng),
        epochs=epoch_count,
        steps_per_epoch=step_count // epoch_count,
        shuffle=False,
        verbose=0,
        callbacks=[callback],
    )
    return model.export_network()
