"""Regression and classification on plain arrays. There is no physics here."""
