"""Conversion between TRIQS objects and arrays."""
