"""Any input of `Continuation.run`, as one source for each impurity."""

import os
from dataclasses import replace
from typing import Any

from ..errors import InputError
from . import layouts, solver_sources
from .layouts import dft_tools
from .sources import (
    Source,
    convert_to_green,
    is_green_function,
    read_arrays,
    read_function,
    read_green,
)


def read_sources(source: Any, key: str | None = None, kind: str = "self_energy") -> list[Source]:
    """Return one `Source` for each impurity. The parameters are those of `Continuation.run`."""
    if isinstance(source, str | os.PathLike):
        return layouts.read_archive(source, key, kind)
    if key is not None:
        raise InputError(
            f"key = {key!r} names an entry of an archive, but the source is no path: omit key."
        )
    if not isinstance(source, tuple | list):
        return [_read_object(source, kind)]
    if len(source) == 2 and not is_green_function(source[0]) and not _is_solver(source[0]):
        arrays = read_arrays(*source)
        return [convert_to_green(arrays) if kind == "green" else arrays]
    if len(source) <= 1:
        return [_read_object(source[0] if source else source, kind)]
    return [
        replace(_read_object(item, kind), output_key=dft_tools.get_output_key(kind, index))
        for index, item in enumerate(source)
    ]


def _is_solver(value: Any) -> bool:
    return hasattr(type(value), "solve") or hasattr(value, "Sigma_iw")


def _read_object(source: Any, kind: str) -> Source:
    if is_green_function(source):
        return read_green(source) if kind == "green" else read_function(source)
    if _is_solver(source):
        get_member = solver_sources.make_member_getter(source)
        return solver_sources.read_solver(get_member, "The solver", kind)
    raise InputError(
        f"Cannot continue a {type(source).__name__}: expected a solver, a Gf or BlockGf, a list of "
        "those by impurity, the path of an archive, or a pair of arrays (w_n, Sigma)."
    )
