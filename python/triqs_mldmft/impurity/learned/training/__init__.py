"""Training data and training of the impurity model."""
