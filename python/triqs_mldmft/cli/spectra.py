"""``mldmft continue``."""

from argparse import Namespace
from itertools import product
from typing import Any

import h5py
from scipy.integrate import trapezoid

from ..errors import InputError
from ..interface.continuation import Continuation
from ..interface.continued import ContinuationResult, SpectralFunction
from ..interface.impurity_results import list_results
from ..io.tables import read_matsubara_table
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Real
from .options import check_magnitudes, check_mu_has_lattice, make_optional_lattice
from .output import (
    check_output,
    format_element_suffix,
    has_archive_suffix,
    make_element_columns,
    merge_impurities,
    write_archive,
    write_table,
)
from .report import Report

CONTINUATION_KEY = "continuation"
SPECTRA_KEY = "spectral_function"
#: The keys of a stored `SpectralFunction`, in the order of its fields.
SPECTRUM_KEYS = ("w", "A", "lower", "upper")
_REPORTED_ATTRIBUTES = {
    "self_energy": ("Z", "hartree", "sum_rule", "weight_outside", "chi2"),
    "green": ("sum_rule", "weight_outside", "chi2"),
}
#: For each kind, the symbol that starts the names of the result's attributes.
SYMBOLS = {"self_energy": "Sigma", "green": "G"}


def continue_source(arguments: Namespace) -> Report:
    """Continue every flavour of every impurity, write the outputs, and report each block."""
    check_output(arguments, key=CONTINUATION_KEY)
    check_magnitudes(arguments, "moments", "mesh", "U")
    lattice = make_optional_lattice(arguments)
    is_green = arguments.kind == "green"
    if is_green and arguments.mu is not None:
        raise InputError("--kind green gives A(w) directly: omit the lattice and --mu.")
    if lattice is None and arguments.U is not None:
        raise InputError("-U requires a lattice and --mu: pass them, or omit it.")
    source, error = _read_source(arguments)
    continued = Continuation(arguments.method).run(
        source,
        error,
        arguments.moments,
        arguments.mesh,
        lattice,
        arguments.mu,
        arguments.U,
        key=arguments.key,
        kind=arguments.kind,
    )
    results = list_results(continued)
    check_mu_has_lattice(arguments, results[0].lattice)
    spectra = {}
    if is_green or results[0].lattice is not None:
        spectra = merge_impurities([as_blocks(result.spectral_function()) for result in results])
    if arguments.output and has_archive_suffix(arguments.output):
        # An empty list is written too: it replaces the spectra of an earlier continuation.
        stored_spectra = [
            {"block": block} | {key: getattr(spectrum, key) for key in SPECTRUM_KEYS}
            for block, spectrum in spectra.items()
        ]
        write_archive(arguments, {CONTINUATION_KEY: continued, SPECTRA_KEY: stored_spectra})
    elif arguments.output:
        write_table(arguments.output, _make_columns(results, spectra))
    report = _make_report(results, spectra)
    if arguments.write:
        report["written_as"] = continued.write(arguments.source, overwrite=arguments.overwrite)
    return report


def _read_source(arguments: Namespace) -> tuple[Any, dict[str, Real] | None]:
    """Return the `source` and `error` arguments of `Continuation.run`."""
    path = arguments.source
    if has_archive_suffix(path) or h5py.is_hdf5(path):
        if arguments.columns:
            raise InputError(f"--columns is for a text table, but {path} is an archive: use --key.")
        return path, None
    if arguments.write:
        raise InputError(f"--write adds to an archive, but {path} is a text table: use --output.")
    table = read_matsubara_table(path, arguments.columns, kind=arguments.kind or "self_energy")
    frequency_count = len(next(iter(table.values.values())))
    return (compute_frequencies(table.beta, frequency_count), table.values), table.errors


def as_blocks(value: Any) -> dict[str, Any]:
    """Return a result's attribute as a dict by block, also if the source had no blocks."""
    return value if isinstance(value, dict) else {"": value}


def get_block_data(function: Any) -> dict[str, Complex]:
    """Return the (n_w, n, n) data of each block of a ``Gf`` or ``BlockGf``."""
    parts = {"": function} if hasattr(function, "target_shape") else dict(iter(function))
    return {
        block: part.data[:, None, None] if part.data.ndim == 1 else part.data
        for block, part in parts.items()
    }


def _make_report(results: list[ContinuationResult], spectra: dict[str, SpectralFunction]) -> Report:
    kind = results[0].kind
    by_name = {
        name: merge_impurities([as_blocks(getattr(result, name)) for result in results])
        for name in _REPORTED_ATTRIBUTES[kind]
    }
    by_name["states"] = {block: trapezoid(s.A_total, s.w) for block, s in spectra.items()}
    report: Report = {}
    if keys := ", ".join(result.key for result in results if result.key):
        report["key"] = keys
    for name, values in by_name.items():
        for block, value in values.items():
            report.setdefault(f"block {block}" if block else SYMBOLS[kind], {})[name] = value
    return report


def _make_columns(
    results: list[ContinuationResult], spectra: dict[str, SpectralFunction]
) -> dict[str, Real]:
    """Return w and, for each block, the function's elements and then A(w) with its band."""
    symbol = SYMBOLS[results[0].kind]
    blocks = merge_impurities([get_block_data(getattr(r, f"{symbol}_w")) for r in results])
    columns = {"w": results[0].w}
    for block, data in blocks.items():
        columns |= make_element_columns(symbol, {block: data})
        size = data.shape[1]
        for index, key in product(range(size), SPECTRUM_KEYS[1:]) if spectra else ():
            values = getattr(spectra[block], key).reshape(-1, size)
            columns[key + format_element_suffix(block, size, index, index)] = values[:, index]
    return columns
