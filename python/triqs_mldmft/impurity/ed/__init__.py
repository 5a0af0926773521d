"""Finite-temperature exact diagonalisation on a fitted bath."""
