"""The ``--k-path`` option."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..plot import escape_label
from ..util.arrays import Real

#: For each named point, the number of axes along which its reduced coordinate is 1/2.
_NAMED_POINTS = {"G": 0, "X": 1, "M": 2, "R": 3}
#: The default path, by the number of axes that have hopping.
_DEFAULT_PATHS = {1: "GX", 2: "GXMG", 3: "GXMGR"}


def parse_k_path(points: Sequence[str] | None, lattice: Any) -> list[tuple[str, Real]]:
    """Return the label and the wave vector in radians of each corner of a path.

    Parameters
    ----------
    points : sequence of str, optional
        Each is G, X, M or R, or a label with reduced coordinates, such as "K=1/3,1/3". The named
        points skip the axes that have no hopping. By default, the path through all of them.
    lattice
        A lattice with wave vectors.
    """
    if hasattr(lattice, "displacements"):
        has_hopping = lattice.displacements.any(axis=0)
    else:
        has_hopping = np.ones(lattice.dimension, bool)
    path = [
        _parse_point(point, has_hopping) for point in points or _DEFAULT_PATHS[has_hopping.sum()]
    ]
    if not np.ptp([k for _, k in path], axis=0).any():
        raise InputError(f"--k-path needs at least two different points, got {points}.")
    return path


def _parse_point(point: str, has_hopping: np.ndarray) -> tuple[str, Real]:
    name, separator, text = point.partition("=")
    label = "\N{GREEK CAPITAL LETTER GAMMA}" if name == "G" else escape_label(name)
    coordinates = np.zeros(len(has_hopping))
    if not separator and _NAMED_POINTS.get(name, np.inf) <= has_hopping.sum():
        coordinates[np.flatnonzero(has_hopping)[: _NAMED_POINTS[name]]] = 0.5
        return label, 2 * np.pi * coordinates
    try:
        values = [_parse_fraction(field) for field in text.split(",")]
    except (ValueError, ZeroDivisionError):
        values = []
    is_complete = not has_hopping[len(values) :].any() and not any(values[len(has_hopping) :])
    if not (is_complete and np.isfinite(values).all()):
        names = ", ".join(list(_NAMED_POINTS)[: has_hopping.sum() + 1])
        example = ",".join(["1/3"] * len(has_hopping))
        raise InputError(
            f"--k-path: {point!r:.60} is neither one of {names} nor a label with "
            f"{len(has_hopping)} reduced coordinates, such as K={example}."
        )
    coordinates[: len(values)] = values[: len(coordinates)]
    return label, 2 * np.pi * coordinates


def _parse_fraction(text: str) -> float:
    numerator, separator, denominator = text.partition("/")
    return float(numerator) / float(denominator) if separator else float(numerator)
