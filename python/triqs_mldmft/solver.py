"""For scripts that import from ``triqs_cthyb.solver``."""

from .interface.solver import Solver

__all__ = ["Solver"]
