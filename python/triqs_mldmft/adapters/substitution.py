"""Making every import of CTHYB's ``Solver`` in this process give ours."""

import sys
import time
from importlib import import_module
from typing import Any

from ..cthyb import method as cthyb
from ..interface.solver import Solver
from .statistics import Statistics, merge_statistics

_PACKAGE = __name__.partition(".")[0]


def substitute_solver(options: dict[str, Any], statistics: Statistics) -> None:
    """Replace CTHYB's ``Solver``. The rest of triqs_cthyb remains, if it is installed.

    Parameters
    ----------
    options : dict
        Defaults for the keywords of `Solver`'s constructor.
    statistics : dict
        Each solve is added to it.
    """

    class RecordingSolver(Solver):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **options | keywords)

        def solve(self, **parameters: Any) -> None:
            start = time.perf_counter()
            super().solve(**parameters)
            entry = {
                "solves": 1,
                "largest_error_estimate": float(self.error_estimate or 0),
                "seconds": time.perf_counter() - start,
            }
            merge_statistics(statistics, {str(self.method_used): entry})

    if cthyb.is_installed():
        cthyb.get_solver_class()  # it caches the original, which remains the fallback method
    else:
        for submodule in ("", ".solver", ".version"):
            sys.modules[f"triqs_cthyb{submodule}"] = import_module(_PACKAGE + submodule)
    for module in ("triqs_cthyb", "triqs_cthyb.solver", _PACKAGE, f"{_PACKAGE}.solver"):
        vars(import_module(module))["Solver"] = RecordingSolver
