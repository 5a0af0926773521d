"""Analytic continuation: a network proposes a spectrum, and a fit to the data corrects it."""
