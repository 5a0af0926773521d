"""Discrete baths fitted to a hybridisation function."""
