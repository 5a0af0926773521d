"""The DMFT loop, for one band or several. The impurity solver is an argument.

`fixed_point` iterates any map on vectors, and `hybridisation_map` defines that of DMFT, from the
vector of `start`. `sensitivity` propagates errors, `chemical_potential` searches mu at small
dn/dmu, and `loop` combines them. `multi_band` chooses the solvers for several orbitals.
"""

from .loop import find_coexisting_solution, may_coexist, solve_dmft

__all__ = ["find_coexisting_solution", "may_coexist", "solve_dmft"]
