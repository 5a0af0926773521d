"""The ``mldmft`` command, a thin layer on the Python interface. Commands are imported on use."""

import logging
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from types import ModuleType

from ..errors import MLDMFTError
from .parser import build_parser
from .report import Report, convert_to_json_types, format_message, format_report

_INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command `argv`, print its report on the MPI master, and return the exit status."""
    arguments = build_parser().parse_args(argv)
    runs_script = arguments.command == "run"
    if not runs_script:
        logging.basicConfig(format="mldmft: %(message)s")
        warnings.formatwarning = _format_warning
    is_master = True
    try:
        with nullcontext() if runs_script and not arguments.json else _redirect_stdout_to_stderr():
            try:
                if arguments.is_collective:
                    report = _call_handler(arguments)
                else:  # under mpirun, several ranks must not write one file
                    report = _import_mpi().run_on_master(lambda: _call_handler(arguments))
            finally:
                is_master = _import_mpi().is_master()
    except KeyboardInterrupt:
        print("mldmft: interrupted.", file=sys.stderr)
        return _INTERRUPTED_STATUS
    except (MLDMFTError, OSError) as error:
        if is_master:
            print("mldmft: error:", format_message(error), file=sys.stderr)
        return 1
    if is_master:
        with suppress(BrokenPipeError):  # the reader, such as head, has exited
            print(format_report(report, as_json=arguments.json), flush=True)
    return report.get("exit_status", 0)


def _format_warning(message: object, *_: object, **__: object) -> str:
    return f"mldmft: warning: {format_message(message)}\n"


def _import_mpi() -> ModuleType:
    """Import MPI as late as possible: DCore's driver raises an error if it has been imported."""
    return import_module("..convert.mpi", __name__)


def _call_handler(arguments: Namespace) -> Report:
    module, function = arguments.handler.split(".")
    handler = getattr(import_module(f"{__name__}.{module}"), function)
    return convert_to_json_types(handler(arguments))


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Reserve standard output for the report: TRIQS prints there, from Python and from C++."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
