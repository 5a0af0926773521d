"""``mldmft plot``."""

import cmath
import logging
import math
import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import plot
from ..convert import gf
from ..errors import InputError, import_required
from ..interface.continuation import Continuation
from ..interface.continued import ContinuationResult, SpectralFunction
from ..interface.impurity_results import ImpurityResults, list_results
from ..io import archives, layouts
from ..io.sources import Source
from ..lattice import AnyLattice
from ..util.arrays import Blocks
from ..util.storage import read_file_kind, write_atomically
from .k_path import parse_k_path
from .options import check_magnitudes, check_mu_has_lattice, make_optional_lattice
from .output import check_output, merge_impurities
from .report import Report
from .spectra import SPECTRA_KEY, SPECTRUM_KEYS, SYMBOLS, as_blocks, get_block_data

#: For each panel's name, the function that draws it on the given axes.
Panels = dict[str, Callable[[plot.Axes], Any]]

_IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
_PANEL_WIDTH = 4.6
_PANEL_HEIGHT = 3.6
_MAX_COLUMNS = 3
_DOTS_PER_INCH = 150
_MAP_FREQUENCY_COUNT = 600
#: The default window omits this fraction of the spectral weight on each side, and then grows by
#: this fraction of its width.
_WINDOW_TAIL_WEIGHT = 0.02
_WINDOW_MARGIN = 0.1
#: A continued Sigma has the archive's own values, but G may come from another mesh, such as tau.
_SIGMA_TRACE_TOLERANCE = 1e-6
_GREEN_TRACE_TOLERANCE = 1e-2
_CONTINUATION_FORMATS = (ContinuationResult._hdf5_format_, ImpurityResults._hdf5_format_)


def plot_file(arguments: Namespace) -> Report:
    """Draw the content of an archive or a database, and report the panels."""
    if arguments.output is None:
        arguments.output = os.path.splitext(arguments.file)[0] + ".png"
    check_output(arguments)
    if (suffix := Path(arguments.output).suffix.lower()) not in _IMAGE_SUFFIXES:
        raise InputError(
            f"The output {arguments.output} must end in one of {', '.join(_IMAGE_SUFFIXES)}."
        )
    check_magnitudes(arguments, "window")
    if arguments.window and arguments.window[0] >= arguments.window[1]:
        raise InputError(f"--window must have MIN < MAX, got {arguments.window}.")
    panels = _select_panels(_make_panels(arguments), arguments)
    column_count = min(len(panels), _MAX_COLUMNS) if len(panels) != 4 else 2
    row_count = math.ceil(len(panels) / column_count)
    figure = import_required("matplotlib.figure", "Plotting").Figure(
        (_PANEL_WIDTH * column_count, _PANEL_HEIGHT * row_count), layout="constrained"
    )
    for index, draw_panel in enumerate(panels.values(), 1):
        draw_panel(figure.add_subplot(row_count, column_count, index))
    with write_atomically(arguments.output) as temporary:
        figure.savefig(temporary, format=suffix[1:], dpi=_DOTS_PER_INCH)
    return {"output": arguments.output, "panels": list(panels)}


def _make_panels(arguments: Namespace) -> Panels:
    if (kind := read_file_kind(arguments.file)) == "database":
        from ..database.storage import Database

        return {"phases": partial(plot.solutions, Database(arguments.file))}
    if kind is not None:
        raise InputError(f"{arguments.file} is a model, which cannot be plotted: use mldmft info.")
    with archives.Reader(arguments.file) as reader:
        return _make_archive_panels(reader, arguments)


def _select_panels(panels: Panels, arguments: Namespace) -> Panels:
    if arguments.k_path and "A_kw" not in panels:
        raise InputError(
            f"--k-path needs a self-energy on a lattice with wave vectors, and {arguments.file} "
            "has none: pass --wannier90, or --lattice square or cubic, with --mu."
        )
    names = arguments.panels or list(panels)
    if missing := [name for name in names if name not in panels]:
        raise InputError(f"--panels: {arguments.file} has {list(panels)}, but not {missing}.")
    return {name: panels[name] for name in names}


def _make_archive_panels(reader: archives.Reader, arguments: Namespace) -> Panels:
    lattice = make_optional_lattice(arguments)
    key = arguments.key
    entries = [entry for entry in reader.entries if key is None or entry.key == key.strip("/")]
    # A stored continuation is preferred to a plain function, because it has a band.
    real_entries = [entry for entry in entries if entry.format in _CONTINUATION_FORMATS]
    real_entries = real_entries or [entry for entry in entries if entry.axis == "real"]
    panels: Panels = {}
    sources = []
    has_self_energy = key is None and layouts.find_candidate_keys(layouts.assign_roles(reader))
    if has_self_energy or not real_entries:
        sources = layouts.read_archive(arguments.file, key)
        panels |= _make_matsubara_panels(reader, sources)

    results = []
    spectra = {}
    for entry in real_entries[-1:]:
        stored = reader.get(entry.key)
        if entry.axis:
            name = r"\Sigma" if layouts.roles.is_self_energy_name(entry.key) else "G"
            panels[entry.key] = partial(plot.real_axis, stored, name=name)
        elif sources and not _is_continuation_of(list_results(stored), sources):
            logging.warning("%r is not drawn: it continues another run. Use --key.", entry.key)
        else:
            results = list_results(stored)
            # The stored spectra belong to the lattice and mu that the continuation was given.
            spectra = _read_spectra(reader) if arguments.mu is None else {}

    # The options override the continuation's lattice and mu, and those override the solver's.
    origins: list[Any] = [*results, *sources]
    origins = [each for each in origins if each.lattice is not None]
    mu = arguments.mu
    if origins and lattice is None:
        lattice = origins[0].lattice
        mu = origins[0].mu if mu is None else mu
    check_mu_has_lattice(arguments, lattice)
    if lattice is not None and sources and not results:
        options = {"lattice": lattice, "mu": mu, "key": key, "kind": "self_energy"}
        results = list_results(Continuation().run(arguments.file, **options))
    if results:
        panels |= _make_real_axis_panels(results, spectra, lattice, mu, arguments)
    return panels


def _read_spectra(reader: archives.Reader) -> dict[str, SpectralFunction]:
    return {
        members["block"]: SpectralFunction(*(members[key] for key in SPECTRUM_KEYS))
        for members in reader.get(SPECTRA_KEY) or ()
    }


def _make_merged_gf(mesh: gf.Mesh, impurities: list[Blocks]) -> gf.Gf:
    blocks = merge_impurities(impurities)
    return gf.make_block_gf(mesh, {block or "0": data for block, data in blocks.items()})


def _make_matsubara_panels(reader: archives.Reader, sources: list[Source]) -> Panels:
    panels: Panels = {}
    for title, name, impurities in (
        ("Sigma_iw", r"\Sigma", [source.sigma for source in sources]),
        ("G_iw", "G", [source.green for source in sources if source.green]),
    ):
        if len(impurities) < len(sources):
            continue
        count = min(len(values) for blocks in impurities for values in blocks.values())
        extended = [
            {block: gf.extend_to_negative_frequencies(v[:count]) for block, v in blocks.items()}
            for blocks in impurities
        ]
        function = _make_merged_gf(gf.make_matsubara_mesh(sources[0].beta, count), extended)
        panels[title] = partial(plot.matsubara, function, name=name)
    residuals = reader.get(f"{sources[0].key}/residuals")
    if residuals is not None and len(residuals) > 1:
        panels["convergence"] = partial(plot.convergence, residuals)
    return panels


def _make_real_axis_panels(
    results: list[ContinuationResult],
    spectra: dict[str, SpectralFunction],
    lattice: AnyLattice | None,
    mu: float | None,
    arguments: Namespace,
) -> Panels:
    is_green = results[0].kind == "green"
    title = f"{SYMBOLS[results[0].kind]}_w"
    functions = [(getattr(result, title), *getattr(result, f"{title}_band")) for result in results]
    function, *band = (
        _make_merged_gf(results[0].mesh, list(map(get_block_data, impurities)))
        for impurities in zip(*functions, strict=True)
    )
    name = "G" if is_green else r"\Sigma"
    panels: Panels = {title: partial(plot.real_axis, function, name=name, band=band)}
    if is_green:
        lattice = None
    if not spectra and (is_green or lattice is not None):
        by_impurity = [as_blocks(result.spectral_function(lattice, mu)) for result in results]
        spectra = merge_impurities(by_impurity)
    if not spectra:
        return panels
    window = arguments.window or _find_spectral_window(spectra)
    panels["A_w"] = lambda ax: plot.spectral_function(spectra, ax).set_xlim(window)
    if hasattr(lattice, "compute_dispersion") and len(results) == 1:
        path = parse_k_path(arguments.k_path, lattice)
        w = np.linspace(window[0], window[1], _MAP_FREQUENCY_COUNT)
        options = {"lattice": lattice, "mu": mu, "w": w, "broadening": 2 * (w[1] - w[0])}
        panels["A_kw"] = partial(plot.momentum_resolved, results[0], path, **options)
    return panels


def _find_spectral_window(spectra: dict[str, SpectralFunction]) -> tuple[float, float]:
    """Return a range of frequencies that holds w = 0 and nearly all of the spectral weight."""
    w = next(iter(spectra.values())).w
    weights = np.cumsum(sum(spectrum.A_total for spectrum in spectra.values()))
    fractions = np.array([_WINDOW_TAIL_WEIGHT, 1 - _WINDOW_TAIL_WEIGHT])
    low, high = np.interp(fractions * weights[-1], weights, w)
    margin = _WINDOW_MARGIN * (high - low)
    return max(min(low, 0) - margin, w[0]), min(max(high, 0) + margin, w[-1])


def _is_continuation_of(results: list[ContinuationResult], sources: list[Source]) -> bool:
    """Return whether the continued function has the sources' trace at the first frequency."""
    is_green = results[0].kind == "green"
    functions = [source.green if is_green else source.sigma for source in sources]
    estimates = [
        estimate for result in results for block in result.estimates.values() for estimate in block
    ]
    if not all(functions):
        return True  # the archive has no G at Matsubara frequencies to compare with
    trace = sum(values[0].trace() for blocks in functions if blocks for values in blocks.values())
    continued_trace = sum(estimate.values[0] for estimate in estimates)
    tolerance = _GREEN_TRACE_TOLERANCE if is_green else _SIGMA_TRACE_TOLERANCE
    return cmath.isclose(continued_trace, trace, rel_tol=tolerance)
