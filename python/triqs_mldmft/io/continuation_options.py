"""The `error` and `moments` arguments of `Continuation.run`, validated and added to a source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..continuation.matsubara_data import UNNAMED_BLOCK, BlockMoments
from ..errors import InputError
from ..util.arrays import Complex, Integer, Real
from .sources import Source


def apply_options(sources: list[Source], error: Any, moments: Any) -> list[Source]:
    """Return `sources` with the user's errors and moments, which replace their own.

    `error` and `moments` are as in `Continuation.run`; None keeps those of the sources.
    """
    errors = _split_by_impurity(error, "error", len(sources))
    moment_pairs = _split_by_impurity(moments, "moments", len(sources))
    return list(map(_apply_to_source, sources, errors, moment_pairs))


def _split_by_impurity(option: Any, name: str, impurity_count: int) -> list[Any]:
    if not isinstance(option, Mapping) or not any(isinstance(key, int) for key in option):
        return [option] * impurity_count
    if not option.keys() <= set(range(impurity_count)):
        raise InputError(
            f"{name} has the keys {list(option)}: expected block names, or impurity indices from 0 "
            f"to {impurity_count - 1}."
        )
    return [option.get(index) for index in range(impurity_count)]


def _apply_to_source(source: Source, error: Any, moments: Any) -> Source:
    if error is not None:
        errors = {
            block: _convert_error(value, source.values[block].shape, source.rows)
            for block, value in _split_by_block(error, "error", source).items()
        }
        source = replace(source, error=errors)
    if moments is not None:
        pairs = {
            block: _convert_moments(value, source.values[block].shape[1])
            for block, value in _split_by_block(moments, "moments", source).items()
        }
        source = replace(source, moments=pairs, moment_accuracy=0.0)
    return source


def _split_by_block(option: Any, name: str, source: Source) -> Mapping[str, Any]:
    if not isinstance(option, Mapping):
        return dict.fromkeys(source.values, option)
    if option.keys() != source.values.keys():
        expected = f"the blocks {list(source.values)}"
        if UNNAMED_BLOCK in source.values:
            expected = "no blocks: pass an array"
        raise InputError(f"{name} has the blocks {list(option)}, but the source has {expected}.")
    return option


def _convert_error(error: Any, shape: tuple[int, ...], rows: Integer | None) -> Real:
    """Return (n_iw, n) errors, or (n_iw, n, n) ones if each matrix element has its own."""
    error = np.asarray(error)
    if np.iscomplexobj(error):
        error = np.maximum(error.real, error.imag)
    if error.ndim and rows is not None and len(error) > rows.max():
        error = error[rows]
    if error.shape not in ((), shape[:1], shape[:2], shape):
        raise InputError(
            f"error has shape {error.shape}: expected one standard deviation, or one for each of "
            f"the {shape[0]} positive frequencies."
        )
    if error.dtype.kind not in "iuf" or not (np.isfinite(error) & (error >= 0)).all():
        raise InputError(
            "error has entries that are negative or not finite numbers: expected standard "
            "deviations."
        )
    if error.ndim == 3:
        return error.astype(float)
    if error.ndim == 1:
        error = error[:, None]
    return np.broadcast_to(error, shape[:2]).astype(float)


def _convert_moments(moments: Any, size: int) -> BlockMoments:
    """Return two matrices from a pair of numbers, (size,) arrays, matrices or None."""

    def convert_moment(moment: Any) -> Complex | None:
        if moment is None:
            return None
        value = np.asarray(moment, complex)
        if value.ndim == 2:
            return value.reshape(size, size)
        return np.diag(np.broadcast_to(value, size))

    try:
        constant, weight = moments
        return convert_moment(constant), convert_moment(weight)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"moments = {moments!r:.80}: expected (Sigma at infinity, coefficient of 1/iw), each a "
            f"number, or one for each of the {size} orbitals."
        ) from error
