"""Plots of results. Each function draws on `ax`, or on new axes, and returns the axes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .convert.orbital_layout import index_blocks
from .errors import InputError, import_required
from .util.arrays import Complex, Real

Axes = Any

_PHASE_COLOURS = {
    "metal": "#2b7bba",
    "insulator": "#d1495b",
    "both": "#edae49",
    "not converged": "#888888",
}
_BAND_OPACITY = 0.25
_BARE_BAND_COLOUR = "#7fdbff"
#: The colour scale of A(k, w) ends at this quantile, so that a few peaks do not darken the rest.
_COLOUR_QUANTILE = 0.997
#: The colour follows this power of A(k, w), which shows Hubbard bands beside sharp quasiparticles.
_COLOUR_EXPONENT = 0.6
#: Curves that differ by less than this fraction of their range are drawn once.
_EQUAL_CURVE_TOLERANCE = 2e-3


def _prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        pyplot = import_required("matplotlib.pyplot", "Plotting")
        ax = pyplot.subplots(figsize=(5, 3.6), layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def _add_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def escape_label(text: str) -> str:
    """Return `text` with dollar signs escaped, so that matplotlib parses no formula."""
    return text.replace("$", r"\$")


def _select_distinct_columns(blocks: Mapping[str, np.ndarray]) -> list[tuple[str, int, str]]:
    """Return the block, index and label of each distinct column of (n_points, n) arrays.

    The label is empty if there is only one.
    """
    distinct: list[tuple[str, int, str]] = []
    for block, values in blocks.items():
        for index, column in enumerate(values.T):
            tolerance = _EQUAL_CURVE_TOLERANCE * np.abs(column - column[0]).max()
            others = (blocks[other][:, other_index] for other, other_index, _ in distinct)
            if not any(
                other.shape == column.shape and np.abs(other - column).max() <= tolerance
                for other in others
            ):
                label = f"{block} {index}".strip() if values.shape[1] > 1 else block
                distinct.append((block, index, escape_label(label)))
    return distinct if len(distinct) > 1 else [(*distinct[0][:2], "")]


def _get_diagonals(function: Any) -> tuple[Complex, dict[str, Complex]]:
    """Return the mesh's points and the (n_points, n) diagonal of each block."""
    if not hasattr(function, "mesh"):
        raise InputError(
            f"Cannot plot a {type(function).__name__}: expected a Gf or BlockGf, such as "
            "S.Sigma_iw."
        )
    blocks = {"": function} if hasattr(function, "target_shape") else dict(iter(function))
    diagonals = {
        block: g.data[:, None] if g.data.ndim == 1 else g.data.diagonal(0, 1, 2)
        for block, g in blocks.items()
    }
    return np.array([complex(point) for point in function.mesh.values()]), diagonals


def _fill_band(ax: Axes, line: Any, lower: Real, upper: Real) -> None:
    colour = line.get_color()
    ax.fill_between(line.get_xdata(), lower, upper, color=colour, alpha=_BAND_OPACITY, linewidth=0)


def matsubara(
    function: Any, ax: Axes | None = None, *, name: str = r"\Sigma", n_points: int = 40
) -> Axes:
    """Draw the real and imaginary parts of the diagonal elements on the Matsubara axis.

    Parameters
    ----------
    function : Gf or BlockGf
    ax : matplotlib axes, optional
    name : str
        The function's symbol, in matplotlib's formula syntax.
    n_points : int
        The number of positive frequencies.
    """
    mesh, diagonals = _get_diagonals(function)
    rows = np.flatnonzero(mesh.imag > 0)[:n_points]
    if not len(rows):
        raise InputError("This function has no Matsubara frequencies: use plot.real_axis.")
    ax = _prepare_axes(ax, r"$\omega_n$", rf"${name}(i\omega_n)$")
    w = mesh.imag[rows]
    for block, index, label in _select_distinct_columns(diagonals):
        values = diagonals[block][rows, index]
        (line,) = ax.plot(w, values.imag, "o-", markersize=3.5, label=f"Im {label}")
        style = {"markersize": 3, "fillstyle": "none", "color": line.get_color()}
        ax.plot(w, values.real, "s--", label=f"Re {label}", **style)
    ax.set_xlim(left=0)
    return _add_legend(ax)


def real_axis(
    function: Any, ax: Axes | None = None, *, name: str = r"\Sigma", band: Sequence[Any] = ()
) -> Axes:
    """Draw the real and imaginary parts of the diagonal elements on the real axis.

    Parameters
    ----------
    function : Gf or BlockGf
    ax : matplotlib axes, optional
    name : str
        The function's symbol, in matplotlib's formula syntax.
    band : pair of Gf or BlockGf, optional
        The lower and the upper edge of the uncertainty, such as ``Sigma_w_band``.
    """
    mesh, diagonals = _get_diagonals(function)
    if mesh.imag.any():
        raise InputError("This function is on Matsubara frequencies: use plot.matsubara.")
    ax = _prepare_axes(ax, r"$\omega$", rf"${name}(\omega)$")
    edges = [_get_diagonals(edge)[1] for edge in band]
    for block, index, label in _select_distinct_columns(diagonals):
        for get_part, part_name in (np.imag, "Im"), (np.real, "Re"):
            values = get_part(diagonals[block][:, index])
            (line,) = ax.plot(mesh.real, values, label=f"{part_name} {label}")
            if edges:
                _fill_band(ax, line, *(get_part(edge[block][:, index]) for edge in edges))
    # The pole of a Mott insulator is cut off: it would set the scale of the whole axis.
    values = np.hstack(list(diagonals.values())).view(float)
    low, high = np.quantile(values, [0.01, 0.99])
    if np.ptp(values) > 4 * (high - low) > 0:
        ax.set_ylim(1.5 * low - high / 2, 1.5 * high - low / 2)
    ax.set_xlim(mesh.real[[0, -1]])
    return _add_legend(ax)


def spectral_function(
    spectrum: Any, ax: Axes | None = None, *, label: str = "", **style: Any
) -> Axes:
    """Draw A(w) of each orbital with its 90 % band, and the total of a block with several.

    Parameters
    ----------
    spectrum : SpectralFunction, or dict of them by block
        From ``ContinuationResult.spectral_function``.
    ax : matplotlib axes, optional
    label : str
        The start of each entry in the legend.
    **style
        For ``ax.plot``.
    """
    spectra = spectrum if isinstance(spectrum, Mapping) else {"": spectrum}
    ax = _prepare_axes(ax, r"$\omega$", r"$A(\omega)$")
    columns = {block: each.A.reshape(len(each.w), -1) for block, each in spectra.items()}
    totals = {b: spectra[b].A_total[:, None] for b in spectra if columns[b].shape[1] > 1}
    for block, _, name in _select_distinct_columns(totals) if totals else ():
        total_style = {"color": "0.2", "linewidth": 1} | style
        total_label = " ".join(filter(None, (label, name, "total")))
        ax.plot(spectra[block].w, totals[block], label=total_label, **total_style)
    for block, index, name in _select_distinct_columns(columns):
        each = spectra[block]
        name = name or ("each orbital" if totals else "")
        (line,) = ax.plot(
            each.w, columns[block][:, index], label=f"{label} {name}".strip(), **style
        )
        edges = (edge.reshape(len(each.w), -1)[:, index] for edge in (each.lower, each.upper))
        _fill_band(ax, line, *edges)
    ax.set_xlim(each.w[[0, -1]])
    ax.set_ylim(0, 1.05 * ax.dataLim.y1)
    return _add_legend(ax)


def momentum_resolved(
    result: Any,
    path: Sequence[tuple[str, ArrayLike]],
    ax: Axes | None = None,
    *,
    n_k: int = 300,
    orbital: int | None = None,
    bare_bands: bool = True,
    **options: Any,
) -> Axes:
    """Draw A(k, w) per spin along a path.

    Parameters
    ----------
    result : ContinuationResult
    path : list of (label, wave vector)
        The corners of the path, in radians per lattice vector.
    ax : matplotlib axes, optional
    n_k : int
    orbital : int, optional
        The index of the one orbital to draw. By default their sum.
    bare_bands : bool
        Whether to draw the bands at U = 0 and the same filling, as lines.
    **options
        ``lattice``, ``mu``, ``w`` and ``broadening``, for ``ContinuationResult.momentum_resolved``.
    """
    labels, corners = zip(*path, strict=True)
    ticks = np.cumsum([0, *(np.linalg.norm(np.subtract(b, a)) for a, b in pairwise(corners))])
    distances = np.linspace(0, ticks[-1], n_k)
    k = np.transpose([np.interp(distances, ticks, values) for values in np.transpose(corners)])
    maps = result.momentum_resolved(k, by_orbital=orbital is not None, **options)
    values = _average_over_spin(maps if isinstance(maps, Mapping) else {"": maps}, orbital)
    w = np.ravel(options.get("w", result.w))
    ax = _prepare_axes(ax, "", r"$\omega$")
    colours = import_required("matplotlib.colors", "Plotting")
    image = ax.pcolormesh(
        distances,
        w,
        values.T,
        cmap="magma",
        norm=colours.PowerNorm(_COLOUR_EXPONENT, 0, np.quantile(values, _COLOUR_QUANTILE)),
        shading="nearest",
        rasterized=True,
    )
    ax.figure.colorbar(image, ax=ax, label=r"$A(k, \omega)$")
    if bare_bands:
        energies = result.bare_bands(k, options.get("lattice"), options.get("mu"))
        ax.plot(distances, energies, color=_BARE_BAND_COLOUR, linewidth=0.8, linestyle="--")
    ax.set(xlim=(0, ticks[-1]), ylim=(w.min(), w.max()))
    ax.axhline(0, color="white", linewidth=0.5, linestyle=":")
    ax.set_xticks(ticks, labels)
    return ax


def _average_over_spin(maps: Mapping[str, Real], orbital: int | None) -> Real:
    """Return the (n_k, n_w) spectrum of one spin, from the maps of all blocks."""
    if orbital is None:
        # More than two blocks are parts of the two spins.
        return np.sum(list(maps.values()), axis=0) / min(len(maps), 2)
    size = sum(values.shape[-1] for values in maps.values()) // min(len(maps), 2)
    if not 0 <= orbital < size:
        raise InputError(f"orbital must be from 0 to {size - 1}, got {orbital}.")
    ranges = index_blocks({name: values.shape[-1] for name, values in maps.items()}, size)
    parts = [
        maps[name][..., index - indices.start]
        for name, indices in ranges.items()
        for index in (orbital, orbital + size)
        if index in indices and index - indices.start < maps[name].shape[-1]
    ]
    return np.mean(parts, axis=0)


def convergence(residuals: ArrayLike, ax: Axes | None = None, *, label: str = "") -> Axes:
    """Draw the (n_iterations,) ``residuals`` of a `LatticeSolver` or a `DMFTResult`."""
    ax = _prepare_axes(ax, "iteration", r"max $|\delta\Delta|$ / max $|\Delta|$")
    values = np.ravel(residuals)
    ax.semilogy(np.arange(1, len(values) + 1), values, "o-", markersize=4, label=label)
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return _add_legend(ax)


def phase_diagram(
    temperatures: ArrayLike, u_c1: ArrayLike, u_c2: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Draw the coexistence region of the Mott transition.

    Parameters
    ----------
    temperatures : (n,) array
    u_c1, u_c2 : (n,) arrays
        The U below which there is no insulator, and the U above which there is no metal.
    ax : matplotlib axes, optional
    """
    ax = _prepare_axes(ax, "$U / D$", "$T / D$")
    region_style = {"color": _PHASE_COLOURS["both"], "alpha": 0.6, "linewidth": 0}
    ax.fill_betweenx(temperatures, u_c1, u_c2, label="coexistence", **region_style)
    for u, phase, label in (u_c1, "insulator", "$U_{c1}$"), (u_c2, "metal", "$U_{c2}$"):
        ax.plot(u, temperatures, "o-", markersize=3.5, color=_PHASE_COLOURS[phase], label=label)
    return _add_legend(ax)


def solutions(database: Any, ax: Axes | None = None) -> Axes:
    """Draw the phase of every point of a `Database`, against U and mu."""
    ax = _prepare_axes(ax, "$U$", r"$\mu - U/2$")
    u = database.column("U")
    shifts = database.column("mu") - u / 2
    phases = np.where(database.column("insulator"), "insulator", "metal")
    phases = np.where(database.column("coexisting"), "both", phases)
    phases = np.where(database.column("converged"), phases, "not converged")
    for phase, colour in _PHASE_COLOURS.items():
        if (is_selected := phases == phase).any():
            ax.scatter(u[is_selected], shifts[is_selected], 8, colour, linewidths=0, label=phase)
    return _add_legend(ax)
