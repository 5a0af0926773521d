"""The subprocess of one solve in DCore: its own wrapper for CTHYB, with our solver substituted.

DCore starts it on every rank, with the paths of its input and output files as arguments.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import h5py

from ..convert import mpi
from .dcore import OPTIONS_FILE, STATISTICS_FILE
from .statistics import Statistics
from .substitution import substitute_solver


def run_worker(input_path: str, output_path: str) -> None:
    """Solve the problem in `input_path`, and write its solution to `output_path`."""
    directory = Path(input_path).parent
    statistics: Statistics = {}
    substitute_solver(json.loads((directory / OPTIONS_FILE).read_text()), statistics)
    import_module("dcore.impurity_solvers.triqs_cthyb_impl").main(input_path, output_path)
    if mpi.is_master():
        _add_mesh_domains(output_path)
        (directory / STATISTICS_FILE).write_text(json.dumps(statistics))


def _add_mesh_domains(path: str) -> None:
    """Add the group ``domain`` to each mesh. DCore requires it, and TRIQS omits it since 3.2."""
    with h5py.File(path, "a") as file:
        for function in file.values():
            for block in function.keys() - {"block_names"}:
                mesh = function[block]["mesh"]
                domain = mesh.require_group("domain")
                for name in {"beta", "statistic"} - domain.keys():
                    domain[name] = mesh[name]


if __name__ == "__main__":
    run_worker(*sys.argv[1:])
