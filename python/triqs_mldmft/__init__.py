"""A fast, causal solver for dynamical mean-field theory, as a plugin for TRIQS."""

from importlib import import_module

# Public name -> module. Each loads on first use, so that the command line starts at once.
_EXPORTS = {
    "Solver": "interface.solver",
    "LatticeSolver": "interface.lattice_solver",
    "ED": "impurity.ed.method",
    "Learned": "impurity.learned.method",
    "IPT": "impurity.ipt",
    "Continuation": "interface.continuation",
    "fit_bath": "interface.bath",
    "Bethe": "lattice",
    "Square": "lattice",
    "Cubic": "lattice",
    "DensityOfStates": "lattice",
    "TightBinding": "lattice",
    "MultiBand": "lattice",
    "read_wannier90": "io.wannier90",
    "LatticeProblem": "lattice_problem",
    "solve_dmft": "interface.loop",
    "Database": "database.storage",
    "merge_databases": "database.storage",
    "build_database": "database.building",
    "grid_problems": "database.sampling",
    "random_problems": "database.sampling",
    "add_run": "database.runs",
    "Settings": "predictor.model",
    "train_lattice_model": "database.training",
    "train_impurity_model": "database.training",
}

# Scripts use triqs_cthyb.solver and triqs_cthyb.version after a bare ``import triqs_cthyb``.
_SUBMODULES = ("solver", "version", "plot")

# Scripts combine ``from triqs_cthyb import *`` with TRIQS's star imports, so export nothing else.
__all__ = ["Solver"]


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_EXPORTS])
