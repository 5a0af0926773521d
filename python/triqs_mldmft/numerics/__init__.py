"""Matsubara frequencies, causal fits and fixed-point iteration."""
