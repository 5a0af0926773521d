"""Lists of lattice problems for a database: grids and quasi-random samples."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..convert.lattices import convert_one_band_lattice
from ..errors import InputError, import_required
from ..lattice import Lattice
from ..lattice_problem import LatticeProblem
from .storage import MAX_POINTS

Range = float | tuple[float, float]


def check_point_count(count: int) -> None:
    """Raise `InputError` unless a database can hold `count` points."""
    if not 1 <= count <= MAX_POINTS:
        raise InputError(f"The number of points must be from 1 to {MAX_POINTS}, got {count}.")


def grid_problems(
    lattices: Any,
    *,
    beta: ArrayLike,
    U: ArrayLike,
    mu: ArrayLike | None = None,
    density: ArrayLike | None = None,
) -> list[LatticeProblem]:
    """Return every combination of the lattices and the parameter values.

    Parameters
    ----------
    lattices : lattice or list of lattices
    beta, U : float or (n,) array
    mu, density : float or (n,) array
        Give one of the two.
    """
    filling_name, fillings = _select_filling(mu, density)
    axes = [np.ravel(values).tolist() for values in (beta, U, fillings)]
    axes.insert(0, _convert_lattices(lattices))
    check_point_count(prod(map(len, axes)))
    return [LatticeProblem(*point, **{filling_name: filling}) for *point, filling in product(*axes)]


def random_problems(
    count: int,
    lattices: Any,
    *,
    beta: Range,
    U: Range,
    mu: Range | None = None,
    density: Range | None = None,
    seed: int = 0,
) -> list[LatticeProblem]:
    """Return a quasi-random sample of problems, from a scrambled Halton sequence.

    Parameters
    ----------
    count : int
    lattices : lattice or list of lattices
    beta : float or (lowest, highest)
        A range is sampled uniformly in log(beta).
    U : float or (lowest, highest)
    mu, density : float or (lowest, highest)
        Give one of the two.
    seed : int
        With the same seed, a larger sample starts with the smaller one, so a database can be
        extended.
    """
    check_point_count(count)
    filling_name, fillings = _select_filling(mu, density)
    min_beta, max_beta = _convert_range("beta", beta)
    min_u, max_u = _convert_range("U", U)
    min_filling, max_filling = _convert_range(filling_name, fillings)
    if min(min_beta, max_beta) <= 0:
        raise InputError(f"beta must be positive, got {beta}.")
    choices = _convert_lattices(lattices)
    sampler = import_required("scipy.stats.qmc", "Sampling").Halton(4, seed=seed)
    return [
        LatticeProblem(
            choices[int(lattice_fraction * len(choices))],
            min_beta * (max_beta / min_beta) ** beta_fraction,
            min_u + (max_u - min_u) * u_fraction,
            **{filling_name: min_filling + (max_filling - min_filling) * filling_fraction},
        )
        for u_fraction, filling_fraction, beta_fraction, lattice_fraction in sampler.random(count)
    ]


def _convert_lattices(lattices: Any) -> list[Lattice]:
    """Convert a lattice or a list of them. A list of 1-d arrays is one density of states."""
    is_single = not isinstance(lattices, list) or all(
        isinstance(column, list | np.ndarray) and np.ndim(column) == 1 for column in lattices
    )
    return [
        convert_one_band_lattice(lattice) for lattice in ([lattices] if is_single else lattices)
    ]


def _select_filling(mu: Any, density: Any) -> tuple[str, Any]:
    if (mu is None) == (density is None):
        raise InputError(f"Give exactly one of mu and density, got mu={mu} and density={density}.")
    return ("mu", mu) if density is None else ("density", density)


def _convert_range(name: str, values: Range) -> np.ndarray:
    if np.shape(values) not in ((), (2,)):
        raise InputError(f"{name} must be a number or a pair (lowest, highest), got {values}.")
    return np.broadcast_to(values, 2)
