"""Databases of converged DMFT solutions."""
