"""The shipped regressor. One definition of the network serves NumPy and, in training, Keras."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ml.dense import DenseWeights, apply_dense, apply_silu
from ...util.arrays import Real
from ...util.storage import Tree
from .features import NODE_COUNT, OUTPUT_SIGNS, FeatureRows

Tensor = Any
#: ``apply_layer(name, x)`` applies one of `LAYERS`, without activation, in either library.
ApplyLayer = Callable[[str, Tensor], Tensor]
Activation = Callable[[Tensor], Tensor]

#: The last layer's values are of order one when multiplied by this factor.
_OUTPUT_SCALE = 0.1
#: Added to squared norms before their logarithm is taken.
_SQUARED_NORM_FLOOR = 1e-12
_TRUNK_WIDTH = 160
_SIGNAL_WIDTH = 112
_ERROR_WIDTH = 32


class DenseLayer(NamedTuple):
    """The specification of a layer. `file_key` belongs to the file format and never changes."""

    file_key: str
    width: int
    has_bias: bool = True


LAYERS = {
    "state": DenseLayer("state", _TRUNK_WIDTH),
    "misfit_context": DenseLayer("linear_context", _TRUNK_WIDTH, has_bias=False),
    **{f"trunk_{k}": DenseLayer(f"trunk_{k}", _TRUNK_WIDTH) for k in range(4)},
    **{f"gate_{k}": DenseLayer(f"gate_{k}", _SIGNAL_WIDTH) for k in range(3)},
    "signal_input": DenseLayer("linear_input", _SIGNAL_WIDTH, has_bias=False),
    **{f"signal_{k}": DenseLayer(f"linear_{k}", _SIGNAL_WIDTH, has_bias=False) for k in range(2)},
    "signal_output": DenseLayer("linear_output", len(OUTPUT_SIGNS), has_bias=False),
    "error_state": DenseLayer("judge_state", _ERROR_WIDTH),
    "error_norms": DenseLayer("linear_judge_sizes", _ERROR_WIDTH, has_bias=False),
    "error_hidden": DenseLayer("judge_hidden", _ERROR_WIDTH),
    "error_output": DenseLayer("judge_output", 1),
    "error_skip": DenseLayer("linear_judge_skip", 1, has_bias=False),
}


def predict_outputs(
    apply_layer: ApplyLayer, activate: Activation, state: Tensor, misfit: Tensor
) -> Tensor:
    """Return (n, len(OUTPUT_SIGNS)) outputs for the `state` and `misfit` of `FeatureRows`.

    The misfit passes through layers without bias or activation, gated by the state. So the output
    vanishes with the misfit and is linear in it to first order, as the exact correction is.
    """
    hidden = activate(apply_layer("state", state) + apply_layer("misfit_context", misfit))
    signal = apply_layer("signal_input", misfit)
    for k in range(2):
        hidden = hidden + activate(apply_layer(f"trunk_{k}", hidden))
    for k in range(2):
        signal = signal + apply_layer(f"signal_{k}", signal * apply_layer(f"gate_{k}", hidden))
        hidden = hidden + activate(apply_layer(f"trunk_{k + 2}", hidden))
    return _OUTPUT_SCALE * apply_layer("signal_output", signal * apply_layer("gate_2", hidden))


def predict_log_error(
    apply_layer: ApplyLayer, activate: Activation, state: Tensor, log_norms: Tensor
) -> Tensor:
    """Return the (n, 1) logarithm of the error, for inputs from `Network.predict_correction`."""
    hidden = activate(apply_layer("error_state", state) + apply_layer("error_norms", log_norms))
    hidden = activate(apply_layer("error_hidden", hidden))
    return apply_layer("error_output", hidden) + apply_layer("error_skip", log_norms)


@dataclass(frozen=True, eq=False)
class Network:
    """The trained weights of `LAYERS`, by name."""

    layers: Mapping[str, DenseWeights]

    @classmethod
    def from_stored(cls, tree: Tree) -> Network:
        """Return the network of the "parameters" group of a model file."""
        return cls({name: tree["layers"][layer.file_key] for name, layer in LAYERS.items()})

    def to_stored(self) -> Tree:
        """Invert `from_stored`."""
        return {"layers": {layer.file_key: self.layers[name] for name, layer in LAYERS.items()}}

    def _apply_layer(self, name: str, x: Real) -> Real:
        return apply_dense(self.layers[name], x)

    def predict_correction(self, rows: FeatureRows) -> tuple[Real, Real, Real]:
        """Return the outputs, averaged over mirror images, and the inputs of `predict_log_error`.

        Returns
        -------
        outputs : (n_rows, len(OUTPUT_SIGNS)) array
        state : (2 n_rows, len(STATE_SIGNS)) array
        log_norms : (2 n_rows, 2 NODE_COUNT + 2) array
            Scaled logarithms of the squared norms of the misfit at each frequency, of the
            correction, and of the difference between the mirror images' corrections.
        """
        row_count = len(rows.state)
        both = rows.append_mirror_images()
        state = both.state.astype(np.float32)
        misfit = both.misfit.astype(np.float32)
        outputs = predict_outputs(self._apply_layer, apply_silu, state, misfit).astype(float)
        direct = outputs[:row_count]
        mirrored = outputs[row_count:] * OUTPUT_SIGNS
        mean = (direct + mirrored) / 2
        misfit_squares = (rows.misfit.reshape(row_count, 2, -1, NODE_COUNT) ** 2).sum(axis=2)
        squares = np.column_stack(
            [
                misfit_squares.reshape(row_count, -1) * rows.error_weights[:, :1] ** 2,
                ((mean * rows.error_weights) ** 2).sum(axis=1),
                (((direct - mirrored) * rows.error_weights) ** 2).sum(axis=1),
            ]
        )
        log_norms = np.log(squares + _SQUARED_NORM_FLOOR) / 8 + 2  # of order one
        return mean, state, np.vstack([log_norms, log_norms]).astype(np.float32)

    def __call__(self, rows: FeatureRows) -> tuple[Real, Real]:
        """Return the (n_rows, len(OUTPUT_SIGNS)) outputs and the (n_rows,) error estimates."""
        outputs, state, log_norms = self.predict_correction(rows)
        log_errors = predict_log_error(self._apply_layer, apply_silu, state, log_norms)
        direct, mirrored = log_errors.reshape(2, -1).astype(float)
        return outputs, np.exp(np.minimum((direct + mirrored) / 2, 0))
