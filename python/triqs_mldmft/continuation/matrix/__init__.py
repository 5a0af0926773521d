"""Continuation of a block that no frequency-independent rotation diagonalises."""
