"""Impurity solvers on arrays."""
