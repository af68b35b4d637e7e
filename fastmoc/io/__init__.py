"""Saved models, and the export to LIBLINEAR."""
