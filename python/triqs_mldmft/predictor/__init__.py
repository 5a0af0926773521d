"""From a lattice, U, beta and mu or the density straight to the converged DMFT solution."""
