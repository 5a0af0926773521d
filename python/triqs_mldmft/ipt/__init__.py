"""Iterated perturbation theory on the Matsubara and the real axis."""
