"""Training of the network and of its error estimate, with Keras.

The hyperparameters are those of the shipped model, which tests/benchmarks/impurity.py scores.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import import_required
from ....ml.dense import absorb_standardisation
from ....util.arrays import Real
from ..features import OUTPUT_SIGNS, FeatureRows
from ..network import LAYERS, Network, Tensor, predict_log_error, predict_outputs

Layers = dict[str, dict[str, Real]]

_BATCH_SIZE = 512
_INITIAL_LEARNING_RATE = 3e-3
_FINAL_LEARNING_RATE = 1e-6
_GATE_INITIAL_DEVIATION = 0.02
#: Added to each feature's standard deviation, and to each variance in the misfit's whitening.
_DEVIATION_FLOOR = 0.05
_VARIANCE_FLOOR = 1e-2

_CORRECTION_WEIGHT_DECAY = 0.01
#: The loss is the error over (misfit norm + floor) ** exponent. That lies between the absolute and
#: the relative error, so that both the median and the 90th percentile count.
_LOSS_NORM_FLOOR = 0.01
_LOSS_NORM_EXPONENT = 0.7

_ERROR_EPOCHS = 60
_ERROR_WEIGHT_DECAY = 0.3
_ERROR_FLOOR = 2e-6
#: The error network learns this quantile, which few examples determine well. Its bias is then
#: shifted so that it covers `_COVERAGE` of the held-out rows.
_ERROR_QUANTILE = 0.9
_COVERAGE = 0.97


def _import_keras() -> Any:
    return import_required("keras", "Training a network")


def _fit_layers(
    architecture: Callable[..., Tensor],
    inputs: list[Real],
    targets: Real,
    loss: Callable[[Tensor, Tensor], Tensor],
    epochs: int,
    weight_decay: float,
) -> Layers:
    """Train `architecture`, a function of the module `network`, and return its layers' weights."""
    keras = _import_keras()
    layers = {}

    def apply_new_layer(name: str, x: Tensor) -> Tensor:
        initializer = "glorot_uniform"
        if name.startswith("gate"):
            initializer = keras.initializers.RandomNormal(0, _GATE_INITIAL_DEVIATION)
        layers[name] = keras.layers.Dense(
            LAYERS[name].width, use_bias=LAYERS[name].has_bias, kernel_initializer=initializer
        )
        return layers[name](x)

    symbols = [keras.Input(x.shape[1:]) for x in inputs]
    model = keras.Model(symbols, architecture(apply_new_layer, keras.ops.silu, *symbols))
    batch_size = min(_BATCH_SIZE, len(targets))
    schedule = keras.optimizers.schedules.PolynomialDecay(
        _INITIAL_LEARNING_RATE, epochs * math.ceil(len(targets) / batch_size), _FINAL_LEARNING_RATE
    )
    optimizer = keras.optimizers.AdamW(
        schedule, weight_decay=weight_decay, beta_2=0.99, global_clipnorm=1.0
    )
    model.compile(optimizer, loss, steps_per_execution=32, jit_compile=False)
    single_inputs = [x.astype(np.float32) for x in inputs]
    model.fit(single_inputs, targets.astype(np.float32), batch_size, epochs, verbose=0)
    return {
        name: dict(zip(("kernel", "bias"), layer.get_weights(), strict=False))
        for name, layer in layers.items()
    }


def train_correction(rows: FeatureRows, targets: Real, seed: int, epochs: int) -> Layers:
    """Return the layers of `predict_outputs`, fitted to (n_rows, len(OUTPUT_SIGNS)) `targets`."""
    keras = _import_keras()
    keras.utils.set_random_seed(seed)
    both = rows.append_mirror_images()
    mean = both.state.mean(axis=0)
    scale = both.state.std(axis=0) + _DEVIATION_FLOOR
    norms = np.linalg.norm(both.misfit, axis=1, keepdims=True)
    directions = both.misfit / (norms + 1e-6)
    variances, axes = np.linalg.eigh(directions.T @ directions / len(directions))
    whitening = axes / np.sqrt(variances + _VARIANCE_FLOOR) @ axes.T
    loss_weights = both.error_weights / (norms + _LOSS_NORM_FLOOR) ** _LOSS_NORM_EXPONENT

    def compute_loss(targets_and_weights: Tensor, predicted: Tensor) -> Tensor:
        expected, weights = keras.ops.split(targets_and_weights, 2, axis=1)
        return keras.ops.sqrt(keras.ops.sum(((predicted - expected) * weights) ** 2, axis=1) + 1e-8)

    layers = _fit_layers(
        predict_outputs,
        [(both.state - mean) / scale, both.misfit @ whitening],
        np.hstack([np.vstack([targets, targets * OUTPUT_SIGNS]), loss_weights]),
        compute_loss,
        epochs,
        _CORRECTION_WEIGHT_DECAY,
    )
    layers["state"] = absorb_standardisation(layers["state"], mean, scale)
    for name in ("misfit_context", "signal_input"):
        layers[name]["kernel"] = (whitening @ layers[name]["kernel"]).astype(np.float32)
    return layers


def train_error_estimate(layers: Layers, rows: FeatureRows, targets: Real, seed: int) -> Network:
    """Return the network of `layers`, completed by the layers of `predict_log_error`.

    `rows` and their `targets` must be disjoint from those that `layers` were fitted to.
    """
    keras = _import_keras()
    keras.utils.set_random_seed(seed)
    outputs, state, log_norms = Network(layers).predict_correction(rows)
    log_errors = np.log(rows.compute_errors(outputs - targets) + _ERROR_FLOOR)
    mean = state.mean(axis=0)
    scale = 3 * (state.std(axis=0) + _DEVIATION_FLOOR)  # small inputs limit overfitting

    def compute_quantile_loss(expected: Tensor, predicted: Tensor) -> Tensor:
        excess = expected - predicted
        losses = keras.ops.maximum(_ERROR_QUANTILE * excess, (_ERROR_QUANTILE - 1) * excess)
        return keras.ops.mean(losses, axis=1)

    error_layers = _fit_layers(
        predict_log_error,
        [(state - mean) / scale, log_norms],
        np.tile(log_errors - log_errors.mean(), 2)[:, None],
        compute_quantile_loss,
        _ERROR_EPOCHS,
        _ERROR_WEIGHT_DECAY,
    )
    error_layers["error_state"] = absorb_standardisation(error_layers["error_state"], mean, scale)
    output_bias = error_layers["error_output"]["bias"]
    output_bias += np.float32(log_errors.mean())
    network = Network(layers | error_layers)
    output_bias += np.float32(np.quantile(log_errors - np.log(network(rows)[1]), _COVERAGE))
    return network
