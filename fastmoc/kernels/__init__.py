"""Kernels on whitened rows, and the two ways of fitting labels with them."""
