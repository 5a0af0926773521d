"""The learned impurity solver: a three-site diagonalisation plus a learned correction."""
