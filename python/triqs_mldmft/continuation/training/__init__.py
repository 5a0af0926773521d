"""Training data and training of the continuation network."""
