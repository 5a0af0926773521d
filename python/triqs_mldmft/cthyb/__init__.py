"""CTHYB as a method: its keywords, its noise and its results."""
