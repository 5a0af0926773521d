"""Lattices of one band or several: the local Green's function at any complex frequency."""

from .base import Lattice
from .general import DensityOfStates, FunctionLattice, TightBinding
from .multi_band import AnyLattice, MultiBand, make_tight_binding
from .regular import Bethe, Cubic, Square

__all__ = [
    "AnyLattice",
    "Bethe",
    "Cubic",
    "DensityOfStates",
    "FunctionLattice",
    "Lattice",
    "MultiBand",
    "Square",
    "TightBinding",
    "make_tight_binding",
]
