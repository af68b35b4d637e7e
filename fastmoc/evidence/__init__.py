"""Bayesian evidence for SVMs, its normalisers, and the search over parameters."""

from fastmoc.evidence.sampling import sample_one_class, sample_two_class

__all__ = ["sample_one_class", "sample_two_class"]
