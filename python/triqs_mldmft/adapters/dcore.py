"""DCore's solver ``TRIQS/cthyb``, with our solver in its subprocess.

DCore's driver raises an error if MPI has been imported, so this module imports nothing of TRIQS.
It exchanges JSON files with `dcore_worker`, because mpirun need not pass environment variables to
other nodes.
"""

import ast
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError
from .statistics import Statistics, merge_statistics

#: These files are in the working directory of one solve, beside DCore's input.h5.
OPTIONS_FILE = "mldmft_options.json"
STATISTICS_FILE = "mldmft_statistics.json"
_SOLVER_NAME = "TRIQS/cthyb"
#: Open MPI and MPICH state the number of ranks in these.
_RANK_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def is_dcore_script(script: Path) -> bool:
    """Return whether a Python script imports DCore, as DCore's own commands do."""
    modules = []
    for node in ast.walk(ast.parse(script.read_bytes(), str(script))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return any(module.partition(".")[0] == "dcore" for module in modules)


def substitute_solver(options: dict[str, Any], statistics: Statistics) -> None:
    """Replace DCore's ``TRIQS/cthyb``. The parameters are those of `substitution`'s function."""
    for variable in _RANK_COUNT_VARIABLES:
        if int(os.environ.get(variable, 1)) > 1:
            raise InputError(
                f"DCore calls mpirun itself, but it was started on {os.environ[variable]} ranks: "
                f"omit mpirun, and pass DCore the option --np {os.environ[variable]}."
            )
    if options.get("model") is not None:  # each solve runs in a directory of its own
        options = options | {"model": str(Path(options["model"]).expanduser().resolve())}
    solver_classes = import_module("dcore.impurity_solvers").solver_classes

    class SubstitutedSolver(solver_classes[_SOLVER_NAME]):  # type: ignore[misc, valid-type]
        def _impl_module_name(self) -> str:
            return f"{__package__}.dcore_worker"

        def solve(self, rot: Any, mpirun_command: str, params_kw: dict[str, Any]) -> None:
            Path(OPTIONS_FILE).write_text(json.dumps(options))
            super().solve(rot, mpirun_command, params_kw)
            merge_statistics(statistics, json.loads(Path(STATISTICS_FILE).read_text()))

    solver_classes[_SOLVER_NAME] = SubstitutedSolver
