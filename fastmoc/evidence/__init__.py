"""Bayesian evidence for SVMs, its normalisers, and the search over parameters."""
